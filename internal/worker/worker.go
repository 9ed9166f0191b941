// Package worker offers one host's capacity through the Execution service of
// the Remote Execution API.
//
// An action runs as the server's user, in a private copy of its inputs, under
// the host's admission. It is not sandboxed: whoever may call Execute may run
// anything that the user can.
//
// Trouble has three channels. A request that is refused before it is queued is
// a gRPC error. An action that could not be run to its end has a status in its
// ExecuteResponse. A command that ran and failed has only its exit code.
package worker

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tollgate-ci/tollgate/admission"
	"github.com/tollgate-ci/tollgate/cas"
)

// The defaults of Options.
const (
	DefaultMaxQueued  = 512
	DefaultMaxEntries = 1_000_000
	DefaultMaxBytes   = 16 << 30
	DefaultGrace      = 5 * time.Second
)

// Results is the action cache.
type Results interface {
	Result(instance string, action cas.Digest) (*repb.ActionResult, error)
	SetResult(instance string, action cas.Digest, result *repb.ActionResult) error
}

// Options configure a Worker. Store, Results, Admission.Dir and Dir are required.
type Options struct {
	Store     *cas.Store
	Results   Results
	Admission admission.Options
	// Dir is the absolute path below which actions run. Workers may share it.
	Dir    string
	Logger *slog.Logger
	// MaxQueued bounds the actions that wait for admission.
	MaxQueued int
	// MaxEntries and MaxBytes bound an action's inputs, and also its outputs.
	MaxEntries, MaxBytes int64
	// Grace is how long a running action outlives its last watcher, so that a
	// client that lost its connection can call WaitExecution.
	Grace time.Duration
}

// Worker is the Execution service.
type Worker struct {
	o         Options
	host      *admission.Host
	closeHost func()
	// ctx ends when Close has waited long enough.
	ctx    context.Context
	cancel context.CancelCauseFunc
	work   sync.WaitGroup

	mu              sync.Mutex
	closing         bool
	running, queued int
	operations      map[string]*operation
	finished        []string // names, oldest first
}

// Register adds the Execution service to g. The Worker must be closed.
func Register(g *grpc.Server, o Options) *Worker {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.MaxQueued, o.Grace = cmp.Or(o.MaxQueued, DefaultMaxQueued), cmp.Or(o.Grace, DefaultGrace)
	o.MaxEntries, o.MaxBytes = cmp.Or(o.MaxEntries, DefaultMaxEntries), cmp.Or(o.MaxBytes, DefaultMaxBytes)
	o.Admission.Repository, o.Admission.Lane = cmp.Or(o.Admission.Repository, o.Dir), cmp.Or(o.Admission.Lane, o.Dir)
	o.Admission.Writes = append([]string{o.Dir}, o.Admission.Writes...)
	w := &Worker{o: o, host: admission.Open(o.Admission), operations: map[string]*operation{}}
	w.closeHost = sync.OnceFunc(w.host.Close)
	w.ctx, w.cancel = context.WithCancelCause(context.Background())
	w.work.Go(w.sweep)
	repb.RegisterExecutionServer(g, w)
	return w
}

func stopping() error {
	return status.Error(codes.Unavailable, "the worker is stopping; send the action again, here or elsewhere")
}

// Close refuses new actions and waits for the others. If ctx ends first, it
// cancels them and returns ctx's error. Either way, their processes and files
// are gone when it returns.
func (w *Worker) Close(ctx context.Context) error {
	w.mu.Lock()
	w.closing = true
	idle := w.running+w.queued == 0
	w.mu.Unlock()
	stop := context.AfterFunc(ctx, func() { w.cancel(stopping()) })
	w.work.Wait()
	w.closeHost()
	if stop() || idle {
		return nil
	}
	return ctx.Err()
}

// Load counts the actions that are running, and those that wait for admission.
func (w *Worker) Load() (running, queued int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.running, w.queued
}

// Execute implements repb.ExecutionServer.
func (w *Worker) Execute(req *repb.ExecuteRequest, stream repb.Execution_ExecuteServer) error {
	a, err := w.readAction(req)
	if err != nil {
		return err
	}
	if !req.SkipCacheLookup && !a.DoNotCache {
		// A cache that cannot answer is a miss.
		if result, err := w.o.Results.Result(a.instance, a.digest); err == nil && result.ExitCode == 0 {
			return answer(stream, a, &repb.ExecuteResponse{Result: result, CachedResult: true})
		}
	}
	op, err := w.enqueue(a)
	if err != nil {
		return err
	}
	if err := w.validate(a); err != nil {
		w.finish(op, nil)
		w.work.Done()
		// Some clients accept only 8 KiB of trailers, where a gRPC error travels.
		if s := status.Convert(err); len(s.Proto().GetDetails()) > 0 && len(s.Proto().Details[0].Value) > 4<<10 {
			return answer(stream, a, &repb.ExecuteResponse{Status: s.Proto()})
		}
		return err
	}
	go func() {
		defer w.work.Done()
		w.perform(op, a)
	}()
	return w.watch(stream, op, 0)
}

// WaitExecution implements repb.ExecutionServer.
func (w *Worker) WaitExecution(req *repb.WaitExecutionRequest, stream repb.Execution_WaitExecutionServer) error {
	op, latest := w.attach(req.Name)
	if op == nil {
		return status.Error(codes.NotFound, "there is no such operation now; call Execute again")
	}
	return w.watch(stream, op, latest)
}
