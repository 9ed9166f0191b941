//go:build unix

package worker

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
)

// occupy fills the host, and returns a check that the process doing so is gone.
func (r *rig) occupy() (c *call, gone func() bool) {
	c = r.send(r.request(r.hog()))
	c.expect(queued, executing)
	r.until("it runs", func() bool { return r.sign("pid") != "" })
	pid := must(strconv.Atoi(strings.TrimSpace(r.sign("pid"))))
	return c, func() bool { return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }
}

func TestQueueIsBoundedAndDropsTheUnwatched(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{MaxQueued: 2, Grace: time.Hour})
	hog, _ := r.occupy()
	dropped, kept := r.send(r.request(r.shell(`echo ran >"$OUTSIDE/dropped"`))), r.send(r.request(r.shell(`test -e "$OUTSIDE/go"`)))
	dropped.expect(queued)
	kept.expect(queued)
	r.untilLoad(1, 2)
	r.send(r.request(r.shell("true"))).refused(codes.ResourceExhausted)

	second := r.rejoin(kept.name)
	second.expect(queued)
	kept.hangUp()
	dropped.hangUp()
	r.untilLoad(1, 1)
	r.rejoin(dropped.name).refused(codes.NotFound)

	r.release()
	r.is(r.text(hog.expect(completed).Result.StdoutDigest), "2\n")
	response := second.expect(executing, completed)
	r.require(response.Status == nil && response.Result.ExitCode == 0, response)
	r.untilLoad(0, 0)
	r.is(r.sign("dropped"), "")
}

func TestRunningActionCanBeRejoined(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{Grace: time.Hour})
	first, _ := r.occupy()
	first.hangUp()
	r.until("nobody watches", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.operations[first.name].watchers == 0
	})
	second := r.rejoin(first.name)
	second.expect(executing)
	r.release()
	r.is(r.text(second.expect(completed).Result.StdoutDigest), "2\n")
	r.is(r.text(r.rejoin(first.name).expect(completed).Result.StdoutDigest), "2\n")
}

func TestAbandonedActionEndsAfterTheGrace(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{Grace: 20 * time.Millisecond})
	c, gone := r.occupy()
	c.hangUp()
	r.until("it is ended", gone)
	r.untilLoad(0, 0)
	r.rejoin(c.name).refused(codes.NotFound)
	r.release()
	r.output(r.hog()) // It was not cached, and its share is free.
}

func TestCloseDrains(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	c, _ := r.occupy()
	closed := make(chan error, 1)
	go func() { closed <- r.Close(t.Context()) }()
	r.until("it is closing", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.closing
	})
	r.send(r.request(r.shell("true"))).refused(codes.Unavailable)
	r.release()
	r.is(r.text(c.expect(completed).Result.StdoutDigest), "2\n")
	check(<-closed)
}

func TestCloseCancelsWhenItsTimeIsUp(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	running, gone := r.occupy()
	waiting := r.send(r.request(r.shell("true")))
	waiting.expect(queued)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := r.Close(ctx); !errors.Is(err, context.Canceled) || !gone() {
		t.Errorf("Close: %v; the process is gone: %t", err, gone())
	}
	for _, c := range []*call{running, waiting} {
		response := c.expect(completed)
		r.require(codes.Code(response.Status.GetCode()) == codes.Unavailable && response.Result == nil, response)
	}
}
