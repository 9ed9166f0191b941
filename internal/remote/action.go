// Package remote runs a program through the Remote Execution API's Execution
// service. It relies on nothing that a cluster may lack, such as GetTree or
// absolute symlinks: every input is a plain file, named by its content.
package remote

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/cas/client"
)

const (
	blobsDir    = "blobs"
	programName = "program"
)

// Job is a program to run, in a directory that holds its inputs.
type Job struct {
	Program client.Blob
	Args    []string
	Env     map[string]string
	// Inputs each appear at InputPath.
	Inputs []client.Blob
	// Outputs names the files that it writes in that directory.
	Outputs []string
	Timeout time.Duration
}

// InputPath returns where a job finds an input. They are spread over directories
// so that no message grows large.
func InputPath(d cas.Digest) string {
	name := d.Hash.String()
	return path.Join(blobsDir, name[:2], name)
}

// encoding gathers the blobs that describe an action.
type encoding struct {
	blobs []client.Blob
	err   error
}

func (e *encoding) add(m proto.Message) *repb.Digest {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	if err != nil {
		e.err = err
	}
	e.blobs = append(e.blobs, client.Blob{Digest: cas.Sum(data), Data: data})
	return client.ToProto(cas.Sum(data))
}

// encode returns a job's action, and every blob that it needs. All lists are in
// the API's canonical order.
func (j Job) encode() (*repb.Digest, []client.Blob, error) {
	e := &encoding{blobs: []client.Blob{j.Program}}
	inputs := map[string]client.Blob{}
	for _, b := range j.Inputs {
		inputs[InputPath(b.Digest)] = b
	}
	shards := map[string]*repb.Directory{}
	for _, name := range slices.Sorted(maps.Keys(inputs)) {
		parts := strings.Split(name, "/")
		if shards[parts[1]] == nil {
			shards[parts[1]] = &repb.Directory{}
		}
		shards[parts[1]].Files = append(shards[parts[1]].Files, &repb.FileNode{Name: parts[2], Digest: client.ToProto(inputs[name].Digest)})
		e.blobs = append(e.blobs, inputs[name])
	}
	blobs := &repb.Directory{}
	for _, name := range slices.Sorted(maps.Keys(shards)) {
		blobs.Directories = append(blobs.Directories, &repb.DirectoryNode{Name: name, Digest: e.add(shards[name])})
	}
	root := e.add(&repb.Directory{
		Directories: []*repb.DirectoryNode{{Name: blobsDir, Digest: e.add(blobs)}},
		Files:       []*repb.FileNode{{Name: programName, Digest: client.ToProto(j.Program.Digest), IsExecutable: true}},
	})
	command := &repb.Command{Arguments: append([]string{"./" + programName}, j.Args...), OutputPaths: slices.Sorted(slices.Values(j.Outputs))}
	for _, name := range slices.Sorted(maps.Keys(j.Env)) {
		command.EnvironmentVariables = append(command.EnvironmentVariables, &repb.Command_EnvironmentVariable{Name: name, Value: j.Env[name]})
	}
	// The action does not cover the worker's own files, so its result is never one to keep.
	action := e.add(&repb.Action{CommandDigest: e.add(command), InputRootDigest: root, Timeout: durationpb.New(j.Timeout), DoNotCache: true, Platform: &repb.Platform{}})
	return action, e.blobs, e.err
}
