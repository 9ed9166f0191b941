package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc/status"

	"github.com/tollgate-ci/tollgate/cas"
)

// Download returns blobs, each checked against its digest, and leaves out those
// that the server lacks. They are held in memory, so bound the sizes asked for.
func (c *Client) Download(ctx context.Context, digests ...cas.Digest) (map[cas.Digest][]byte, error) {
	blobs, wanted := map[cas.Digest][]byte{}, map[cas.Digest]bool{}
	for _, d := range digests {
		if d.Size > 0 {
			wanted[d] = true
		} else if d == cas.Sum(nil) {
			blobs[d] = []byte{}
		}
	}
	var mu sync.Mutex
	keep := func(d cas.Digest, data []byte, err error) error {
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			blobs[d] = data
		} else if !errors.Is(err, cas.ErrNotFound) {
			return err
		}
		return nil
	}
	err := c.transfer(ctx, slices.Collect(maps.Keys(wanted)), func(ctx context.Context, group []cas.Digest) error {
		reply, err := repb.NewContentAddressableStorageClient(c.conn).BatchReadBlobs(ctx, &repb.BatchReadBlobsRequest{InstanceName: c.instance, Digests: toProtos(group)})
		for _, item := range reply.GetResponses() {
			if d, _ := FromProto(item.GetDigest()); wanted[d] && err == nil {
				err = keep(d, item.GetData(), checkItem(d, item))
			}
		}
		return err
	}, func(ctx context.Context, d cas.Digest) error {
		var data bytes.Buffer
		err := c.Read(ctx, d, &data)
		return keep(d, data.Bytes(), err)
	})
	if err != nil {
		return nil, err
	}
	return blobs, nil
}

func checkItem(d cas.Digest, item *repb.BatchReadBlobsResponse_Response) error {
	err := notFound(status.ErrorProto(item.GetStatus()))
	if err == nil && cas.Sum(item.GetData()) != d {
		return mismatch(d)
	}
	return err
}

func mismatch(d cas.Digest) error { return fmt.Errorf("blob %s %w", d, ErrMismatch) }

// Read streams a blob to w, never past its size. What was written can be trusted
// only if the error is nil. A missing blob gives cas.ErrNotFound.
func (c *Client) Read(ctx context.Context, d cas.Digest, w io.Writer) error {
	if d == cas.Sum(nil) {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := bytestream.NewByteStreamClient(c.conn).Read(ctx, &bytestream.ReadRequest{ResourceName: c.resource("", d)})
	if err != nil {
		return err
	}
	hasher, got := cas.NewHasher(), cas.Digest{}
	for {
		chunk, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return notFound(err)
		}
		if got.Size += int64(len(chunk.GetData())); got.Size > d.Size {
			return mismatch(d)
		}
		if _, err := io.MultiWriter(hasher, w).Write(chunk.GetData()); err != nil {
			return err
		}
	}
	if hasher.Sum(got.Hash[:0]); got != d {
		return mismatch(d)
	}
	return nil
}
