package server

import (
	"context"
	"slices"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	spb "google.golang.org/genproto/googleapis/rpc/status"

	"github.com/tollgate-ci/tollgate/cas"
)

type storage struct {
	repb.UnimplementedContentAddressableStorageServer
	*Server
}

// checkBatch refuses a batch by the sizes that it declares, before any work.
func (s storage) checkBatch(req scoped, count int, size func(i int) int64) error {
	if count > MaxBatchItems {
		return invalid("a batch of %d blobs is over the limit of %d: split it", count, MaxBatchItems)
	}
	left := s.batchBytes
	for i := range count {
		if left -= max(0, size(i)); left < 0 {
			return invalid("the batch is over the limit of %d bytes: split it, and use ByteStream for larger blobs", s.batchBytes)
		}
	}
	return checkScope(req)
}

func (s storage) BatchUpdateBlobs(_ context.Context, req *repb.BatchUpdateBlobsRequest) (*repb.BatchUpdateBlobsResponse, error) {
	items := req.GetRequests()
	err := s.checkBatch(req, len(items), func(i int) int64 {
		if items[i].GetCompressor() == repb.Compressor_ZSTD {
			return items[i].GetDigest().GetSizeBytes()
		}
		return int64(len(items[i].GetData())) // a wrong size fails its own item only
	})
	if err != nil {
		return nil, err
	}
	responses := newEach[repb.BatchUpdateBlobsResponse_Response](len(items))
	blobs := make([][]byte, 0, len(items))
	for i, item := range items {
		responses[i].Digest = item.GetDigest()
		if data, err := s.checkItem(item); err != nil {
			responses[i].Status = toStatus(err).Proto()
		} else {
			blobs = append(blobs, data)
		}
	}
	written := &spb.Status{}
	if err := s.store.Write(cas.Batch{Blobs: blobs}); err != nil {
		written = toStatus(err).Proto()
	}
	for _, r := range responses {
		if r.Status == nil {
			r.Status = written
		}
	}
	return &repb.BatchUpdateBlobsResponse{Responses: responses}, nil
}

// checkItem returns the uncompressed data of an item that matches its digest.
func (s storage) checkItem(item *repb.BatchUpdateBlobsRequest_Request) ([]byte, error) {
	d, err := parseDigest(item.GetDigest())
	if err != nil {
		return nil, err
	}
	if err := s.checkBlobSize(d); err != nil {
		return nil, err
	}
	data := item.GetData()
	switch item.GetCompressor() {
	case repb.Compressor_IDENTITY:
	case repb.Compressor_ZSTD:
		if data, err = decompress(data, d.Size); err != nil {
			return nil, notZstd(d, err)
		}
	default:
		return nil, invalid("compressor %s is not supported: use ZSTD or none", item.GetCompressor())
	}
	if got := cas.Sum(data); got != d {
		return nil, mismatch(d, got)
	}
	return data, nil
}

func (s storage) BatchReadBlobs(_ context.Context, req *repb.BatchReadBlobsRequest) (*repb.BatchReadBlobsResponse, error) {
	digests := req.GetDigests()
	if err := s.checkBatch(req, len(digests), func(i int) int64 { return digests[i].GetSizeBytes() }); err != nil {
		return nil, err
	}
	zstd := slices.Contains(req.GetAcceptableCompressors(), repb.Compressor_ZSTD)
	responses, ok := newEach[repb.BatchReadBlobsResponse_Response](len(digests)), &spb.Status{}
	for i, r := range responses {
		r.Digest, r.Status = digests[i], ok
		d, err := parseDigest(r.Digest)
		if err == nil {
			r.Data, err = s.store.Get(d)
		}
		if err != nil {
			r.Status = toStatus(err).Proto()
		} else if zstd && len(r.Data) >= minCompressed {
			if packed := compress(nil, r.Data); len(packed) < len(r.Data) {
				r.Data, r.Compressor = packed, repb.Compressor_ZSTD
			}
		}
	}
	return &repb.BatchReadBlobsResponse{Responses: responses}, nil
}

// newEach returns n new values for the price of two allocations.
func newEach[T any](n int) []*T {
	values, pointers := make([]T, n), make([]*T, n)
	for i := range values {
		pointers[i] = &values[i]
	}
	return pointers
}
