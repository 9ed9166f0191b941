//go:build amd64 || arm64

package observe

import (
	"bufio"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tollgate-ci/tollgate/internal/reexec"
)

const supervisorHelper reexec.Helper = "supervise"

// killPatience bounds the wait for processes that SIGKILL does not end, such as
// another user's.
const killPatience = 10 * time.Second

func init() { supervisorHelper.Handle(supervise) }

// supervisor is the parent of one command and of all its orphans.
type supervisor struct {
	socket *os.File
	launch *launch
	leader int // the main process, and the id of the command's group
	began  time.Time

	cancelled, killing atomic.Bool
	peak               atomic.Uint64

	mu     sync.Mutex // guards the rest
	tracer *tracer    // nil when unobserved
	exited bool
	result Result
}

func supervise(args []string) int {
	// Only the thread that attached to a process may trace it.
	runtime.LockOSThread()
	if len(args) != 1 {
		return 2
	}
	fd, err := strconv.Atoi(args[0])
	if err != nil {
		return 2
	}
	unix.CloseOnExec(fd)
	s := &supervisor{socket: os.NewFile(uintptr(fd), "caller")}
	orders := bufio.NewReader(s.socket)
	var o order
	if err := gob.NewDecoder(orders).Decode(&o); err != nil {
		return 2
	}
	err = s.start(o)
	_ = binary.Write(s.socket, binary.NativeEndian, int32(s.leader)) // A dead caller is noticed below.
	if err != nil {
		s.send(report{Failure: fmt.Sprintf("start the command: %v", err)})
	}
	// Whoever is at the other end of one of these must see the command close it.
	for fd := range o.Files {
		unix.Close(3 + fd)
	}
	go s.obey(orders)
	go s.watchSignals()
	go watchMemory(&s.peak)
	s.reap()
	s.finish()
	return 0
}

func (s *supervisor) start(o order) (err error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	if s.launch, err = newLaunch(o); err != nil {
		return err
	}
	s.began = time.Now()
	if o.Observe {
		if s.leader, err = startTraced(s.launch); err == nil {
			s.tracer = newTracer(o)
			return nil
		}
		s.result.Unobserved = err.Error()
		*s.launch.board = board{}
	}
	pid, errno := s.launch.fork()
	if errno != 0 {
		return errno
	}
	s.leader = pid
	return nil
}

// obey waits for the caller to cancel the command, or to die.
func (s *supervisor) obey(orders *bufio.Reader) {
	for {
		if _, err := orders.ReadByte(); err != nil {
			s.kill()
			return
		}
		s.cancel()
	}
}

// watchSignals keeps a signal to the supervisor from orphaning the tree.
func (s *supervisor) watchSignals() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT)
	<-signals
	s.cancel()
}

func (s *supervisor) cancel() {
	if s.cancelled.Swap(true) {
		return
	}
	time.AfterFunc(grace, s.kill)
	signalTree(s.leader, unix.SIGTERM, unix.SIGCONT)
}

// kill starts killing the tree, and keeps at it for as long as it forks.
func (s *supervisor) kill() {
	if s.killing.Swap(true) {
		return
	}
	go func() {
		for began, pause := time.Now(), time.Millisecond; time.Since(began) < killPatience; pause = min(2*pause, 100*time.Millisecond) {
			signalTree(s.leader, unix.SIGKILL)
			time.Sleep(pause)
		}
		s.finish()
	}()
}

// reap serves the tree until nothing is left of it.
func (s *supervisor) reap() {
	flags := unix.WALL
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, flags, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return
		case pid == 0 || flags&unix.WNOHANG != 0 && status.Stopped():
			// Something has outlived the main process.
			s.kill()
			flags = unix.WALL
		default:
			// A cancelled tree keeps the rest of its grace.
			if s.handle(pid, status) && !s.cancelled.Load() {
				flags |= unix.WNOHANG
			}
		}
	}
}

// handle deals with one event, and reports whether the main process has ended.
func (s *supervisor) handle(pid int, status unix.WaitStatus) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tracer != nil {
		s.tracer.signals.killing = s.tracer.signals.killing || s.killing.Load()
		if s.tracer.handle(pid, status); s.tracer.aborted {
			s.kill()
		}
	}
	if pid != s.leader || status.Stopped() || s.exited {
		return false
	}
	s.exited = true
	s.result.Wall = time.Since(s.began)
	s.result.ExitCode = status.ExitStatus()
	if status.Signaled() {
		if s.result.Signal = unix.SignalName(status.Signal()); s.result.Signal == "" {
			s.result.Signal = status.Signal().String()
		}
	}
	return true
}

// finish reports to the caller and exits.
func (s *supervisor) finish() {
	s.mu.Lock()
	if !s.exited {
		s.send(report{Failure: fmt.Sprintf("process %d outlived SIGKILL by %v; end it yourself", s.leader, killPatience)})
	}
	r := s.result
	r.Cancelled = s.cancelled.Load()
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage) // It fails only on bad arguments.
	r.CPU = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	r.PeakMemory = max(s.peak.Load(), uint64(usage.Maxrss)*1024)
	if s.tracer != nil {
		s.tracer.conclude(&r)
	}
	s.send(report{Result: r, Step: s.launch.board.failed, Errno: s.launch.board.errno})
}

// send does not return.
func (s *supervisor) send(r report) {
	_ = gob.NewEncoder(s.socket).Encode(r) // If the caller is dead, nobody is left to tell.
	unix.Exit(0)
}
