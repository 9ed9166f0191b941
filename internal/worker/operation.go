package worker

import (
	"context"
	"crypto/rand"
	"time"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/cas/client"
)

// keptFinished is how many finished operations WaitExecution can still find.
const keptFinished = 1024

// operation is one execution, as its watchers see it.
type operation struct {
	name   string
	action cas.Digest
	ctx    context.Context
	cancel context.CancelCauseFunc

	// These belong to Worker.mu.
	stages   []repb.ExecutionStage_Value // all so far, so that a slow watcher misses none
	response *repb.ExecuteResponse
	changed  chan struct{} // closed at each new stage
	watchers int
	grace    *time.Timer
}

func newOperation(a *action) *operation {
	return &operation{name: "operations/" + rand.Text(), action: a.digest, changed: make(chan struct{})}
}

func (op *operation) stage() repb.ExecutionStage_Value { return op.stages[len(op.stages)-1] }

func (op *operation) advance(stage repb.ExecutionStage_Value) {
	op.stages = append(op.stages, stage)
	close(op.changed)
	op.changed = make(chan struct{})
}

// send reports a stage. Only the last has a response.
func (op *operation) send(stream repb.Execution_ExecuteServer, stage repb.ExecutionStage_Value, response *repb.ExecuteResponse) error {
	metadata, err := anypb.New(&repb.ExecuteOperationMetadata{Stage: stage, ActionDigest: client.ToProto(op.action), DigestFunction: repb.DigestFunction_SHA256})
	if err != nil {
		return asStatus(err).Err()
	}
	message := &longrunningpb.Operation{Name: op.name, Metadata: metadata, Done: stage == repb.ExecutionStage_COMPLETED}
	if message.Done {
		packed, err := anypb.New(response)
		if err != nil {
			return asStatus(err).Err()
		}
		message.Result = &longrunningpb.Operation_Response{Response: packed}
	}
	return stream.Send(message)
}

// answer completes a call whose action needs no place in the queue.
func answer(stream repb.Execution_ExecuteServer, a *action, response *repb.ExecuteResponse) error {
	return newOperation(a).send(stream, repb.ExecutionStage_COMPLETED, response)
}

// enqueue returns a queued operation with one watcher, and adds one to w.work.
func (w *Worker) enqueue(a *action) (*operation, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closing {
		return nil, stopping()
	}
	if w.queued >= w.o.MaxQueued {
		return nil, status.Errorf(codes.ResourceExhausted, "%d actions are already waiting; send fewer at once, or try again later", w.queued)
	}
	op := newOperation(a)
	op.ctx, op.cancel = context.WithCancelCause(w.ctx)
	op.advance(repb.ExecutionStage_QUEUED)
	op.watchers, w.operations[op.name] = 1, op
	w.queued++
	w.work.Add(1)
	return op, nil
}

// start marks op as executing, unless it has been cancelled.
func (w *Worker) start(op *operation) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if op.ctx.Err() != nil {
		return context.Cause(op.ctx)
	}
	w.queued--
	w.running++
	op.advance(repb.ExecutionStage_EXECUTING)
	return nil
}

// finish completes op. One without a response, which nobody has heard of, is forgotten.
func (w *Worker) finish(op *operation, response *repb.ExecuteResponse) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if op.stage() == repb.ExecutionStage_QUEUED {
		w.queued--
	} else {
		w.running--
	}
	op.response = response
	op.advance(repb.ExecutionStage_COMPLETED)
	op.cancel(nil)
	if response == nil {
		delete(w.operations, op.name)
	} else if w.finished = append(w.finished, op.name); len(w.finished) > keptFinished {
		delete(w.operations, w.finished[0])
		w.finished = w.finished[1:]
	}
}

// attach adds a watcher to the named operation, and returns the index of its latest stage.
func (w *Worker) attach(name string) (*operation, int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	op := w.operations[name]
	if op == nil {
		return nil, 0
	}
	if op.watchers++; op.grace != nil {
		op.grace.Stop()
	}
	return op, len(op.stages) - 1
}

// detach removes a watcher, and drops work that nobody waits for.
func (w *Worker) detach(op *operation) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if op.watchers--; op.stage() == repb.ExecutionStage_EXECUTING && op.watchers == 0 {
		op.grace = time.AfterFunc(w.o.Grace, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.dropUnwatched(op)
		})
		return
	}
	w.dropUnwatched(op)
}

func (w *Worker) dropUnwatched(op *operation) {
	if op.watchers == 0 && op.stage() != repb.ExecutionStage_COMPLETED {
		delete(w.operations, op.name)
		op.cancel(status.Error(codes.Canceled, "no client was waiting for the action"))
	}
}

// watch streams op's stages from the given index on, and then detaches.
func (w *Worker) watch(stream repb.Execution_ExecuteServer, op *operation, next int) error {
	defer w.detach(op)
	for {
		w.mu.Lock()
		stages, response, changed := op.stages, op.response, op.changed
		w.mu.Unlock()
		for ; next < len(stages); next++ {
			if err := op.send(stream, stages[next], response); err != nil || stages[next] == repb.ExecutionStage_COMPLETED {
				return err
			}
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}
