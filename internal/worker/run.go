package worker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tollgate-ci/tollgate/admission"
	"github.com/tollgate-ci/tollgate/internal/environ"
	"github.com/tollgate-ci/tollgate/internal/observe"
)

const (
	grantVariable = "TOLLGATE_GRANT"
	nice          = 5
	// defaultPath finds the program of a Command that sets no PATH.
	defaultPath = "/usr/local/bin:/usr/bin:/bin"
	// The names in an action's scratch directory.
	inputRoot, stdoutLog, stderrLog = "root", "stdout", "stderr"
)

// execution is one run of an action.
type execution struct {
	*action
	o       *Options
	scratch scratch
	ticket  *admission.Ticket
	workers int
	times   *repb.ExecutedActionMetadata
}

// perform takes a queued operation to its end.
func (w *Worker) perform(op *operation, a *action) {
	host, _ := os.Hostname() // It is only for show.
	e := &execution{action: a, o: &w.o, scratch: w.newScratch(), times: &repb.ExecutedActionMetadata{Worker: host, QueuedTimestamp: timestamppb.Now()}}
	defer w.remove(e.scratch) // The client need not wait for this.
	response := &repb.ExecuteResponse{}
	err := w.admit(op, e)
	if err == nil {
		err = e.run(op.ctx, response)
	}
	if e.ticket != nil {
		e.ticket.Release()
	}
	outcome := asStatus(err)
	if err != nil {
		response.Status = outcome.Proto()
	} else if response.Result.ExitCode == 0 && !a.DoNotCache {
		if err := w.o.Results.SetResult(a.instance, a.digest, response.Result); err != nil {
			w.o.Logger.Warn("a result was not cached", "action", a.digest, "error", err)
		}
	}
	w.o.Logger.Info("action ended", "action", a.digest, "status", outcome.Code().String(), "error", outcome.Message(), "exit_code", response.Result.GetExitCode())
	w.finish(op, response)
}

func (w *Worker) admit(op *operation, e *execution) error {
	// Arguments may hold secrets, so others on the host are told only the digest.
	tickets, err := w.host.Queue(admission.Work{Label: "remote action " + e.digest.Hash.String()[:12], Weight: parseWeight(environ.Get(e.env, WeightVariable))})
	if err != nil {
		return status.Error(codes.ResourceExhausted, err.Error())
	}
	e.ticket = tickets[0]
	grant, err := e.ticket.Wait(op.ctx, nil)
	if err != nil && op.ctx.Err() == nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	e.workers = grant.Share.Workers
	return w.start(op)
}

// run fills in response as far as it gets.
func (e *execution) run(ctx context.Context, response *repb.ExecuteResponse) error {
	e.times.WorkerStartTimestamp, e.times.InputFetchStartTimestamp = timestamppb.Now(), timestamppb.Now()
	top, err := e.scratch.create()
	if err != nil {
		return err
	}
	defer top.Close()
	root, err := makeRoot(top, inputRoot)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := e.prepare(ctx, root); err != nil {
		return err
	}
	e.times.InputFetchCompletedTimestamp, e.times.ExecutionStartTimestamp = timestamppb.Now(), timestamppb.Now()
	ended, err := e.execute(ctx, top)
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	e.times.ExecutionCompletedTimestamp, e.times.OutputUploadStartTimestamp = timestamppb.Now(), timestamppb.Now()

	result := &repb.ActionResult{ExitCode: int32(ended.ExitCode), ExecutionMetadata: e.times}
	c := collector{ctx: ctx, o: e.o}
	for name, digest := range map[string]**repb.Digest{stdoutLog: &result.StdoutDigest, stderrLog: &result.StderrDigest} {
		info, err := top.Stat(name)
		if err == nil {
			*digest, err = c.file(top, name, info.Size())
		}
		if err != nil {
			return err
		}
	}
	// The logs are worth having even if the outputs cannot be had.
	uncollected := c.outputs(e.action, root, result)
	if err := c.flush(); err != nil {
		return err
	}
	e.times.OutputUploadCompletedTimestamp, e.times.WorkerCompletedTimestamp = timestamppb.Now(), timestamppb.Now()
	if response.Result = result; ended.Signal != "" {
		response.Message = "the command was ended by " + ended.Signal
	}
	if ended.TimedOut {
		return status.Errorf(codes.DeadlineExceeded, "the command ran past its timeout of %s", e.timeout())
	}
	return uncollected
}

// prepare lays out the inputs, and the directories that lead to the outputs.
func (e *execution) prepare(ctx context.Context, root *os.Root) error {
	if err := layOut(ctx, e.o.Store, e.InputRootDigest, root); err != nil {
		return err
	}
	for _, output := range e.outputs {
		if err := root.MkdirAll(filepath.Dir(e.fromRoot(output)), 0o755); err != nil {
			if s := asStatus(err); s.Code() == codes.ResourceExhausted {
				return s.Err()
			}
			return invalid("an input is in the way of the output %q: %v", output, err)
		}
	}
	return nil
}

// execute runs the command, and leaves its logs in top.
func (e *execution) execute(ctx context.Context, top *os.Root) (ended observe.Result, err error) {
	dir := filepath.Join(e.scratch.dir, inputRoot, e.fromRoot(""))
	program, err := e.program(dir)
	if err != nil {
		return ended, err
	}
	cmd := observe.Command{
		Argv: slices.Concat([]string{program}, e.command.Arguments[1:]),
		Dir:  dir, Env: environ.With(e.env, grantVariable+"="+strconv.Itoa(e.workers)),
		Nice: nice, Timeout: e.timeout(),
		Sampled: func(resident uint64, cores float64) {
			e.ticket.Report(admission.Resources{CPU: cores, Memory: resident})
		},
	}
	logs, ctx := errgroup.WithContext(ctx)
	defer func() { err = cmp.Or(logs.Wait(), err) }()
	if cmd.Stdout, err = e.capture(logs, top, stdoutLog); err != nil {
		return ended, err
	}
	defer cmd.Stdout.Close()
	if cmd.Stderr, err = e.capture(logs, top, stderrLog); err != nil {
		return ended, err
	}
	defer cmd.Stderr.Close()
	ended, err = observe.Run(ctx, cmd)
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path == program {
		return ended, invalid("the program %.200q cannot be started: %v; add it to the inputs as an executable, or install it on the worker", e.command.Arguments[0], failed.Err)
	}
	return ended, err
}

// program returns the absolute path of what the command, run in dir, names.
func (e *execution) program(dir string) (string, error) {
	absolute := func(name string) string {
		if filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(dir, name)
	}
	name := e.command.Arguments[0]
	if strings.ContainsAny(name, "/"+string(filepath.Separator)) {
		return absolute(name), nil
	}
	search := filepath.SplitList(cmp.Or(environ.Get(e.env, "PATH"), defaultPath))
	for i := range search {
		search[i] = absolute(search[i])
	}
	found, ok := environ.LookPath(environ.With(e.env, "PATH="+strings.Join(search, string(filepath.ListSeparator))), name)
	if !ok {
		return "", invalid("the program %.200q is not on the Command's PATH; correct that, or install it on the worker", name)
	}
	return found, nil
}

// capture returns a pipe that fills the named log. Given the file itself, a
// command would truncate it with "> /dev/stderr".
func (e *execution) capture(logs *errgroup.Group, top *os.Root, name string) (*os.File, error) {
	log, err := top.Create(name)
	if err != nil {
		return nil, err
	}
	from, to, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	logs.Go(func() error {
		defer from.Close()
		size, err := io.Copy(log, io.LimitReader(from, e.o.MaxBytes+1))
		if size > e.o.MaxBytes {
			err = status.Errorf(codes.ResourceExhausted, "the command wrote over %d bytes to %s; make it quieter", e.o.MaxBytes, name)
		}
		return cmp.Or(err, log.Close())
	})
	return to, nil
}
