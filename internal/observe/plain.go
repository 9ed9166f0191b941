//go:build !linux || !(amd64 || arm64)

package observe

import (
	"context"
	"errors"
	"os/exec"
	"time"
)

func probe() error { return errors.New("commands can be observed only on Linux, on amd64 and arm64") }

// run does without a supervisor, so it reaches only the processes that stay in
// the command's group.
func run(ctx context.Context, c Command) (Result, error) {
	cmd := &exec.Cmd{Path: c.Argv[0], Args: c.Argv, Dir: c.Dir, Env: c.Env, ExtraFiles: c.Files}
	if c.Stdin != nil {
		cmd.Stdin = c.Stdin
	}
	if c.Stdout != nil {
		cmd.Stdout = c.Stdout
	}
	if c.Stderr != nil {
		cmd.Stderr = c.Stderr
	}
	began := time.Now()
	g, err := startGroup(cmd, c.Nice, c.Foreground)
	if err != nil {
		return Result{}, err
	}
	defer g.kill()
	if c.Started != nil {
		c.Started(cmd.Process.Pid)
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait(); close(exited) }()
	var timeout <-chan time.Time
	if c.Timeout > 0 {
		timeout = time.After(c.Timeout)
	}
	var timedOut bool
	select {
	case err = <-exited:
	case <-ctx.Done():
	case <-timeout:
		timedOut = true
	}
	if timedOut || ctx.Err() != nil {
		g.terminate()
		select {
		case err = <-exited:
		case <-time.After(grace):
			g.kill()
			err = <-exited
		}
	}
	state := cmd.ProcessState
	if state == nil {
		return Result{}, err
	}
	r := Result{
		ExitCode:  state.ExitCode(),
		Cancelled: ctx.Err() != nil,
		TimedOut:  timedOut,
		Wall:      time.Since(began),
		CPU:       state.UserTime() + state.SystemTime(),
	}
	r.Running = r.Wall
	r.Signal, r.PeakMemory = ending(state)
	if c.Observe {
		r.Unobserved = probe().Error()
	}
	return r, nil
}
