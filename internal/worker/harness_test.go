//go:build unix

package worker

import (
	"context"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tollgate-ci/tollgate/admission"
	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/cas/client"
	"github.com/tollgate-ci/tollgate/cas/server"
)

const (
	queued    = repb.ExecutionStage_QUEUED
	executing = repb.ExecutionStage_EXECUTING
	completed = repb.ExecutionStage_COMPLETED
	patience  = time.Minute
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// rig is a worker on loopback, on a host with two cores.
type rig struct {
	*testing.T
	*Worker
	api repb.ExecutionClient
	// outside is where commands leave signs for the test.
	outside  string
	storeDir string
}

func newRig(t *testing.T, o Options) *rig {
	storeDir := t.TempDir()
	o.Store, o.Dir = must(cas.Open(storeDir, cas.Options{})), t.TempDir()
	o.Admission = admission.Options{
		Dir:      t.TempDir(),
		Capacity: func() (admission.Resources, error) { return admission.Resources{CPU: 2, Memory: 8 << 30}, nil },
		Gauges:   func() (admission.Gauges, error) { return admission.Gauges{Available: 8 << 30}, nil },
	}
	g := grpc.NewServer()
	o.Results = server.Register(g, server.Options{Store: o.Store, Execution: true})
	r := &rig{T: t, Worker: Register(g, o), outside: t.TempDir(), storeDir: storeDir}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = g.Serve(listener) }()
	conn := must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	r.api = repb.NewExecutionClient(conn)
	t.Cleanup(func() {
		_ = r.Close(t.Context()) // That context has ended.
		conn.Close()
		g.Stop()
		o.Store.Close()
		if left := must(os.ReadDir(o.Dir)); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
	return r
}

func (r *rig) blob(text string) *repb.Digest {
	return client.ToProto(must(r.o.Store.Put(strings.NewReader(text))))
}

func (r *rig) put(m proto.Message) *repb.Digest { return r.blob(string(must(proto.Marshal(m)))) }

func (r *rig) text(d *repb.Digest) string {
	return string(must(r.o.Store.Get(must(client.FromProto(d)))))
}

// job is an action in parts.
type job struct {
	repb.Action
	command repb.Command
	root    repb.Directory
	env     map[string]string
}

// shell returns a job that takes one core.
func (r *rig) shell(script string, outputs ...string) *job {
	return &job{
		command: repb.Command{Arguments: []string{"sh", "-ec", script}, OutputPaths: outputs},
		env:     map[string]string{"PATH": os.Getenv("PATH"), "OUTSIDE": r.outside},
	}
}

// hog returns a job that takes the whole host until release is called.
func (r *rig) hog() *job {
	j := r.shell(`echo $$ >"$OUTSIDE/new"; mv "$OUTSIDE/new" "$OUTSIDE/pid"; until [ -e "$OUTSIDE/go" ]; do sleep 0.02; done; echo $TOLLGATE_GRANT`)
	j.env[WeightVariable] = `{"basis":"declared","points":[{"workers":2,"cpu":2,"memory":1000000}]}`
	return j
}

func (r *rig) release() { check(os.WriteFile(filepath.Join(r.outside, "go"), nil, 0o644)) }

func (r *rig) sign(name string) string {
	text, _ := os.ReadFile(filepath.Join(r.outside, name))
	return string(text)
}

func (r *rig) request(j *job) *repb.ExecuteRequest {
	j.command.EnvironmentVariables = nil
	for _, name := range slices.Sorted(maps.Keys(j.env)) {
		j.command.EnvironmentVariables = append(j.command.EnvironmentVariables, &repb.Command_EnvironmentVariable{Name: name, Value: j.env[name]})
	}
	j.CommandDigest, j.InputRootDigest = r.put(&j.command), r.put(&j.root)
	return &repb.ExecuteRequest{ActionDigest: r.put(&j.Action)}
}

// call is one stream of an operation.
type call struct {
	*rig
	stream repb.Execution_ExecuteClient
	hangUp func()
	name   string
}

func (r *rig) send(req *repb.ExecuteRequest) *call {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	return &call{rig: r, stream: must(r.api.Execute(ctx, req)), hangUp: cancel}
}

func (r *rig) rejoin(name string) *call {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	return &call{rig: r, stream: must(r.api.WaitExecution(ctx, &repb.WaitExecutionRequest{Name: name})), hangUp: cancel}
}

// expect reads the given stages, and returns the response if they end the operation.
func (c *call) expect(stages ...repb.ExecutionStage_Value) *repb.ExecuteResponse {
	c.Helper()
	response := &repb.ExecuteResponse{}
	for _, want := range stages {
		op, err := c.stream.Recv()
		if err != nil {
			c.Fatalf("waiting for %s: %v", want, err)
		}
		var metadata repb.ExecuteOperationMetadata
		check(op.Metadata.UnmarshalTo(&metadata))
		if c.name = op.Name; metadata.Stage != want || op.Done != (want == completed) || op.GetError() != nil {
			c.Fatalf("got %v, want %s", op, want)
		}
		if op.Done {
			check(op.GetResponse().UnmarshalTo(response))
		}
	}
	return response
}

// refused requires a gRPC error before any message.
func (c *call) refused(want codes.Code) *status.Status {
	c.Helper()
	op, err := c.stream.Recv()
	if status.Code(err) != want {
		c.Fatalf("got %v, %v; want %s", op, err, want)
	}
	return status.Convert(err)
}

// run requires that j is executed, and ends with the given status.
func (r *rig) run(j *job, want codes.Code) *repb.ExecuteResponse {
	r.Helper()
	response := r.send(r.request(j)).expect(queued, executing, completed)
	r.require(codes.Code(response.Status.GetCode()) == want, response)
	return response
}

// output requires that j succeeds, and returns its standard output.
func (r *rig) output(j *job) string {
	r.Helper()
	result := r.run(j, codes.OK).Result
	if result.ExitCode != 0 {
		r.Fatalf("exit code %d: %s", result.ExitCode, r.text(result.StderrDigest))
	}
	return r.text(result.StdoutDigest)
}

func (r *rig) require(ok bool, got proto.Message) {
	r.Helper()
	if !ok {
		r.Fatalf("unexpected: %v", got)
	}
}

func (r *rig) is(got, want string) {
	r.Helper()
	if got != want {
		r.Errorf("got %q, want %q", got, want)
	}
}

func (r *rig) until(what string, holds func() bool) {
	r.Helper()
	for began := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > patience {
			r.Fatal("gave up waiting until", what)
		}
	}
}

func (r *rig) untilLoad(running, waiting int) {
	r.Helper()
	r.until("the load settles", func() bool {
		a, b := r.Load()
		return a == running && b == waiting
	})
}
