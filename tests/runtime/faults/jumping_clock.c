/* Preloaded into a process, it puts the wall clock an hour ahead and an hour behind in turns. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock == CLOCK_REALTIME) {
        time->tv_sec += time->tv_nsec < 500000000 ? 3600 : -3600;
    }
    return result;
}
