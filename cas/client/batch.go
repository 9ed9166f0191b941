package client

import (
	"context"
	"fmt"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"golang.org/x/sync/errgroup"

	"github.com/tollgate-ci/tollgate/cas"
)

const (
	// maxBatch keeps a message well under the 2 MiB that some servers allow
	// without saying so.
	maxBatch = 1 << 20
	// itemOverhead is more than a digest and its framing add to a message.
	itemOverhead = 128
	// parallel bounds the calls in flight for one Upload or Download.
	parallel = 8
)

// batchLimit returns how many bytes one call may carry.
func (c *Client) batchLimit(ctx context.Context) (int64, error) {
	if limit := c.batch.Load(); limit > 0 {
		return limit, nil
	}
	told, err := repb.NewCapabilitiesClient(c.conn).GetCapabilities(ctx, &repb.GetCapabilitiesRequest{InstanceName: c.instance})
	if err != nil {
		return 0, fmt.Errorf("asking for the server's limits: %w", err)
	}
	limit := told.GetCacheCapabilities().GetMaxBatchTotalSizeBytes()
	if limit <= 0 || limit > maxBatch {
		limit = maxBatch
	}
	c.batch.Store(limit)
	return limit, nil
}

// transfer hands blobs to batch in groups that fit in a call, and to stream if they fit in none.
func (c *Client) transfer(ctx context.Context, digests []cas.Digest, batch func(context.Context, []cas.Digest) error, stream func(context.Context, cas.Digest) error) error {
	if len(digests) == 0 {
		return nil
	}
	limit, err := c.batchLimit(ctx)
	if err != nil {
		return err
	}
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(parallel)
	var group []cas.Digest
	var size int64
	flush := func() {
		if full := group; len(full) > 0 {
			calls.Go(func() error { return batch(ctx, full) })
		}
		group, size = nil, 0
	}
	for _, d := range digests {
		if d.Size > limit-itemOverhead {
			calls.Go(func() error { return stream(ctx, d) })
			continue
		}
		if size+d.Size+itemOverhead > limit {
			flush()
		}
		group, size = append(group, d), size+d.Size+itemOverhead
	}
	flush()
	return calls.Wait()
}

func toProtos(digests []cas.Digest) []*repb.Digest {
	protos := make([]*repb.Digest, len(digests))
	for i, d := range digests {
		protos[i] = ToProto(d)
	}
	return protos
}

// resource names a blob for ByteStream.
func (c *Client) resource(prefix string, d cas.Digest) string {
	if c.instance != "" {
		prefix = c.instance + "/" + prefix
	}
	return prefix + "blobs/" + d.String()
}
