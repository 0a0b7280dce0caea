-- The values of model/timing.rs, in microseconds. A test holds them to it.
local WAITER_LIFE = 1200000
local FAR_BACK = 16
local FAR_WAITER_LIFE = 7000000
local CALL_WINDOW = 16
local COURTEOUS_STREAK = 150000
local COURTEOUS_PAUSE = 100000
local BLIND_STREAK = 2000000
local BLIND_PAUSE = 5000
local HEAD_START = 2000
local REJOIN_TOGETHER = 8
local CROWD = 256
local STREAK_PER_WAITER = 10000
local CLOCK_SLACK = 2000
