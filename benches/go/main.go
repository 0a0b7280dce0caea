// Command peers puts redsync and rueidislock behind the line protocol of benches/README.md.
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
	"time"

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

func run(group []client, key string, tasksEach int, body, duration time.Duration) (string, error) {
	shared := !strings.HasSuffix(key, ":")
	var entries, inTime, overlaps, timeouts atomic.Int64
	waits := make([][]int64, len(group)*tasksEach)
	failures := make([]error, len(waits))
	end := time.Now().Add(duration)

	var tasks sync.WaitGroup
	for task := range waits {
		tasks.Go(func() {
			ctx, cancel := context.WithCancel(context.Background())
			defer time.AfterFunc(time.Until(end)+stalledAfter, cancel).Stop()
			for asked := time.Now(); asked.Before(end); asked = time.Now() {
				name := key
				if !shared {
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
				before := entries.Load()
				began := time.Now()
				if began.Before(end) {
					for time.Since(began) < body {
					}
					inTime.Add(1)
				}
				if entries.Add(1) != before+1 && shared {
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
	return fmt.Sprintln("ran", inTime.Load(), len(all), overlaps.Load(), timeouts.Load(),
		all[len(all)*99/100], all[len(all)-1]), nil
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
	case "run":
		body := time.Duration(number(4)) * time.Microsecond
		return run(d.clients[words[1]], words[2], number(3), body, time.Duration(number(5))*time.Millisecond)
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
