package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"slices"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/cas/client"
)

const (
	smallBlob, batchBlobs = 1024, 100
	findDigests           = 1000
	largeBlob, chunk      = 8 << 20, 256 << 10

	blobService   = "/build.bazel.remote.execution.v2.ContentAddressableStorage/"
	resultService = "/build.bazel.remote.execution.v2.ActionCache/"
	streamService = "/google.bytestream.ByteStream/"
)

func randomBytes(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

func digestOf(data []byte) *repb.Digest { return client.ToProto(cas.Sum(data)) }

func present(value wire) bool { return len(value) > 0 }

// corpus is a number of small blobs that no cache has seen before.
type corpus struct {
	count int
	body  []byte
}

func newCorpus(count, size int) corpus { return corpus{count, randomBytes(size - 8)} }

func (c corpus) blob(i int) []byte {
	return binary.BigEndian.AppendUint64(slices.Clip(c.body), uint64(i))
}

func (c corpus) writes(perCall int) (calls []cacheCall) {
	for first := 0; first < c.count; first += perCall {
		request := &repb.BatchUpdateBlobsRequest{}
		for i := first; i < min(first+perCall, c.count); i++ {
			data := c.blob(i)
			request.Requests = append(request.Requests, &repb.BatchUpdateBlobsRequest_Request{Digest: digestOf(data), Data: data})
		}
		calls = append(calls, unary(blobService+"BatchUpdateBlobs", request, len(request.Requests), func(answer wire) int {
			const responses, status, code = 1, 2, 1
			return answer.count(responses, func(item wire) bool { return item.field(status).field(code) == nil })
		}))
	}
	return calls
}

// samples returns lists of n distinct digests, the same on every run of the
// benchmark but for the corpus, and spread over all of it.
func (c corpus) samples(n int) (lists [][]*repb.Digest) {
	for indexes := range slices.Chunk(mathrand.New(mathrand.NewPCG(1, 1)).Perm(c.count)[:min(c.count, 200_000)/n*n], n) {
		lists = append(lists, each(indexes, func(i int) *repb.Digest { return digestOf(c.blob(i)) }))
	}
	return lists
}

func (c corpus) reads() []cacheCall {
	return each(c.samples(batchBlobs), func(digests []*repb.Digest) cacheCall {
		return unary(blobService+"BatchReadBlobs", &repb.BatchReadBlobsRequest{Digests: digests}, len(digests), func(answer wire) int {
			const responses, data = 1, 2
			return answer.count(responses, func(item wire) bool { return int64(len(item.field(data))) == digests[0].SizeBytes })
		})
	})
}

func (c corpus) finds() []cacheCall {
	absent := c.count
	return each(c.samples(findDigests/2), func(stored []*repb.Digest) cacheCall {
		request := &repb.FindMissingBlobsRequest{}
		for _, d := range stored {
			request.BlobDigests = append(request.BlobDigests, d, digestOf(c.blob(absent)))
			absent++
		}
		return unary(blobService+"FindMissingBlobs", request, len(stored), func(answer wire) int {
			const missingBlobDigests = 2
			return answer.count(missingBlobDigests, present)
		})
	})
}

// resultSet is new results, which name stored blobs.
type resultSet []*repb.UpdateActionResultRequest

func newResults(stored corpus, count int) (set resultSet) {
	actions := newCorpus(count, 64)
	for i := range count {
		set = append(set, &repb.UpdateActionResultRequest{ActionDigest: digestOf(actions.blob(i)), ActionResult: &repb.ActionResult{
			OutputFiles:  []*repb.OutputFile{{Path: fmt.Sprint("out/", i), Digest: digestOf(stored.blob(2 * i % stored.count))}},
			StdoutDigest: digestOf(stored.blob((2*i + 1) % stored.count)),
		}})
	}
	return set
}

func outputFiles(result wire) int {
	const field = 2
	return result.count(field, present)
}

func (set resultSet) writes() []cacheCall {
	return each(set, func(r *repb.UpdateActionResultRequest) cacheCall {
		return unary(resultService+"UpdateActionResult", r, 1, outputFiles)
	})
}

func (set resultSet) reads() []cacheCall {
	return each(set, func(r *repb.UpdateActionResultRequest) cacheCall {
		return unary(resultService+"GetActionResult", &repb.GetActionResultRequest{ActionDigest: r.ActionDigest}, 1, outputFiles)
	})
}

// streamSet is new large blobs. To save memory, they differ only in their first chunks.
type streamSet struct {
	body  []byte
	blobs []streamBlob
}

type streamBlob struct {
	first []byte
	name  string
}

func newStreams(count int) streamSet {
	set := streamSet{body: randomBytes(largeBlob)}
	for range count {
		rand.Read(set.body[:16])
		set.blobs = append(set.blobs, streamBlob{slices.Clone(set.body[:chunk]), "blobs/" + cas.Sum(set.body).String()})
	}
	return set
}

func (set streamSet) writes() []cacheCall {
	var rest []wire
	for at := chunk; at < largeBlob; at += chunk {
		rest = append(rest, encode(&bytestream.WriteRequest{WriteOffset: int64(at), Data: set.body[at : at+chunk], FinishWrite: at+chunk == largeBlob}))
	}
	return each(set.blobs, func(b streamBlob) cacheCall {
		first := encode(&bytestream.WriteRequest{ResourceName: "uploads/00000000-0000-4000-8000-000000000000/" + b.name, Data: b.first})
		return streaming("Write", grpc.StreamDesc{ClientStreams: true}, append([]wire{first}, rest...), func(answer wire) int {
			const committedSize = 1
			size, _ := protowire.ConsumeVarint(answer.field(committedSize))
			return int(size)
		})
	})
}

func (set streamSet) reads() []cacheCall {
	return each(set.blobs, func(b streamBlob) cacheCall {
		return streaming("Read", grpc.StreamDesc{ServerStreams: true}, []wire{encode(&bytestream.ReadRequest{ResourceName: b.name})}, func(answer wire) int {
			const data = 10
			return len(answer.field(data))
		})
	})
}

// streaming prepares a call whose answers must account for one large blob.
func streaming(method string, kind grpc.StreamDesc, requests []wire, tally func(wire) int) cacheCall {
	return func(ctx context.Context, conn *grpc.ClientConn) error {
		stream, err := conn.NewStream(ctx, &kind, streamService+method, grpc.ForceCodecV2(wireCodec{}))
		if err != nil {
			return err
		}
		for _, request := range requests {
			if stream.SendMsg(request) != nil {
				break // RecvMsg says why.
			}
		}
		got := 0
		for err = stream.CloseSend(); err == nil; {
			err = stream.RecvMsg(func(answer wire) { got += tally(answer) })
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return checkTally(method, got, largeBlob, err)
	}
}
