// Command peers puts redsync and rueidislock behind the line protocol of benches/drivers.md.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

// A client has connections of its own. Its lock waits until ctx ends, and returns the unlock.
type client struct {
	lock  func(ctx context.Context, key string) (func(), error)
	close func()
}

func connect(setting, address string) (client, error) {
	retryWithin := func(limit time.Duration) redsync.Option {
		return redsync.WithRetryDelayFunc(func(int) time.Duration { return rand.N(limit) })
	}
	switch setting {
	case "redsync":
		return newRedsync(address), nil
	case "redsync-5ms":
		return newRedsync(address, retryWithin(5*time.Millisecond)), nil
	case "redsync-1ms":
		return newRedsync(address, retryWithin(time.Millisecond)), nil
	case "rueidislock":
		return newRueidis(address, rueidislock.LockerOption{})
	case "rueidislock-tuned":
		return newRueidis(address, rueidislock.LockerOption{
			KeyMajority: 1, NoLoopTracking: true, TryNextAfter: time.Second,
		})
	}
	return client{}, fmt.Errorf("unknown setting %s", setting)
}

func newRedsync(address string, options ...redsync.Option) client {
	connection := redis.NewClient(&redis.Options{Addr: address})
	locks := redsync.New(goredis.NewPool(connection))
	options = append(options, redsync.WithTries(math.MaxInt32))
	return client{
		lock: func(ctx context.Context, key string) (func(), error) {
			mutex := locks.NewMutex(key, options...)
			return func() { _, _ = mutex.Unlock() }, mutex.LockContext(ctx)
		},
		close: func() { _ = connection.Close() },
	}
}

func newRueidis(address string, option rueidislock.LockerOption) (client, error) {
	option.ClientOption = rueidis.ClientOption{InitAddress: []string{address}}
	locker, err := rueidislock.NewLocker(option)
	if err != nil {
		return client{}, err
	}
	return client{
		lock: func(ctx context.Context, key string) (func(), error) {
			_, unlock, err := locker.WithContext(ctx, key)
			return unlock, err
		},
		close: locker.Close,
	}, nil
}

// A waiter of rueidislock's can miss its wake-up and sleep for ever, so a wait is ended this long
// after the key should have been free.
const stalledAfter = 3 * time.Second

// lockOrAskAgain starts a stalled wait afresh.
func lockOrAskAgain(c client, setting, key string) (func(), error) {
	for {
		// Not a deadline, because rueidislock ends a held lock with its context.
		ctx, cancel := context.WithCancel(context.Background())
		stall := time.AfterFunc(stalledAfter, cancel)
		unlock, err := c.lock(ctx, key)
		if stall.Stop() || err == nil {
			return unlock, err
		}
		fmt.Fprintf(os.Stderr, "  %s: a waiter was never woken, and asks again\n", setting)
	}
}

// newTimer returns a timerfd. time.Sleep can wake up to 1 ms late, which would lengthen our bodies.
func newTimer() (*os.File, uintptr, error) {
	const monotonic = 1
	fd, _, errno := syscall.RawSyscall(syscall.SYS_TIMERFD_CREATE, monotonic, syscall.O_NONBLOCK, 0)
	if errno != 0 {
		return nil, 0, errno
	}
	return os.NewFile(fd, "timer"), fd, nil
}

func sleep(timer *os.File, fd uintptr, length time.Duration) error {
	once := [2]syscall.Timespec{1: syscall.NsecToTimespec(length.Nanoseconds())}
	_, _, errno := syscall.RawSyscall6(syscall.SYS_TIMERFD_SETTIME, fd, 0, uintptr(unsafe.Pointer(&once)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	_, err := timer.Read(make([]byte, 8))
	return err
}

// zipf returns the running sums of 1, 1/2, 1/3 and so on.
func zipf(keys int) []float64 {
	sums, sum := make([]float64, keys), 0.0
	for rank := range sums {
		sum += 1 / float64(rank+1)
		sums[rank] = sum
	}
	return sums
}

// run serves the command `shop` if shopKeys is above 0, and otherwise `run`.
func run(group []client, key string, tasksEach int, body, duration time.Duration, shopKeys int) (string, error) {
	shop, shared := shopKeys > 0, !strings.HasSuffix(key, ":")
	popularity := zipf(shopKeys)
	entries := make([]atomic.Int64, max(1, shopKeys))
	var inTime, overlaps, timeouts, sleptMicros atomic.Int64
	waits := make([][]int64, len(group)*tasksEach)
	failures := make([]error, len(waits))
	end := time.Now().Add(duration)

	var tasks sync.WaitGroup
	for task := range waits {
		tasks.Go(func() {
			ctx, cancel := context.WithCancel(context.Background())
			defer time.AfterFunc(time.Until(end)+stalledAfter, cancel).Stop()
			var timer *os.File
			var timerFd uintptr
			if shop {
				if timer, timerFd, failures[task] = newTimer(); failures[task] != nil {
					return
				}
				defer timer.Close()
			}
			for asked := time.Now(); asked.Before(end) && failures[task] == nil; asked = time.Now() {
				name, rank := key, 0
				if shop {
					rank, _ = slices.BinarySearch(popularity, rand.Float64()*popularity[shopKeys-1])
					name += ":" + strconv.Itoa(rank)
				} else if !shared {
					name += strconv.Itoa(task) + ":" + strconv.Itoa(len(waits[task]))
				}
				unlock, err := group[task%len(group)].lock(ctx, name)
				if err != nil && ctx.Err() != nil {
					timeouts.Add(1)
					waits[task] = append(waits[task], time.Since(asked).Microseconds())
					return
				} else if err != nil {
					failures[task] = err
					return
				}
				before := entries[rank].Load()
				began := time.Now()
				if began.Before(end) {
					if shop {
						failures[task] = sleep(timer, timerFd, body)
						sleptMicros.Add(time.Since(began).Microseconds())
					}
					for time.Since(began) < body {
					}
					inTime.Add(1)
				}
				if entries[rank].Add(1) != before+1 && shared {
					overlaps.Add(1)
				}
				unlock()
				waits[task] = append(waits[task], began.Sub(asked).Microseconds())
			}
		})
	}
	tasks.Wait()
	if err := errors.Join(failures...); err != nil {
		return "", err
	}
	all := slices.Concat(waits...)
	slices.Sort(all)
	reply := fmt.Sprintln("ran", inTime.Load(), len(all), overlaps.Load(), timeouts.Load(),
		all[len(all)*99/100], all[len(all)-1])
	if shop {
		reply += fmt.Sprint(sleptMicros.Load())
	}
	return reply, nil
}

type driver struct {
	clients map[string][]client
	unlock  func()
}

func (d *driver) obey(words []string) (reply string, err error) {
	number := func(at int) int {
		value, err := strconv.Atoi(words[at])
		if err != nil {
			panic(err)
		}
		return value
	}
	switch words[0] {
	case "open":
		group := make([]client, number(3))
		for i := range group {
			if group[i], err = connect(words[1], strings.TrimPrefix(words[2], "redis://")); err != nil {
				return "", err
			}
		}
		d.clients[words[1]] = group
		return "opened", nil
	case "close":
		for _, group := range d.clients {
			for _, client := range group {
				client.close()
			}
		}
		clear(d.clients)
		return "closed", nil
	case "lock":
		d.unlock, err = lockOrAskAgain(d.clients[words[1]][0], words[1], words[2])
		return fmt.Sprint("locked ", time.Now().UnixMicro()), err
	case "unlock":
		unlocking := time.Now().UnixMicro()
		d.unlock()
		return fmt.Sprint("unlocked ", unlocking), nil
	case "run", "shop":
		shopKeys := 0
		if words[0] == "shop" {
			shopKeys = number(7)
		}
		body := time.Duration(number(4)) * time.Microsecond
		return run(d.clients[words[1]], words[2], number(3), body, time.Duration(number(5))*time.Millisecond, shopKeys)
	}
	return "", fmt.Errorf("unknown command %v", words)
}

func main() {
	d := driver{clients: map[string][]client{}}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		reply, err := d.obey(strings.Fields(input.Text()))
		if err != nil {
			reply = "error " + err.Error()
		}
		fmt.Println("=", strings.Join(strings.Fields(reply), " "))
	}
}
