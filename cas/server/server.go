// Package server offers a cas.Store as a cache of Bazel's Remote Execution API
// v2: Capabilities, ContentAddressableStorage, ByteStream and ActionCache.
//
// It acknowledges only what is durable, completes no read of a blob that fails
// its digest, and serves a result only while every blob that it names is
// present. Authentication and metrics are for the caller's interceptors.
//
// docs/store.md gives the limits and the rules for instance names.
package server

import (
	"cmp"
	"context"
	"errors"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"github.com/bazelbuild/remote-apis/build/bazel/semver"
	"google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/tollgate-ci/tollgate/cas"
)

const (
	// MaxMessageBytes bounds one request. It holds a result of 60,000 outputs
	// with paths of 450 bytes.
	MaxMessageBytes = 32 << 20
	// MaxBatchBytes bounds the blobs of one batch, uncompressed. It leaves room
	// for their framing in the 4 MiB that a gRPC client accepts by default.
	MaxBatchBytes = 4_000_000
	// MaxBatchItems bounds the number of blobs in one batch.
	MaxBatchItems = 100_000
	// DefaultMaxUploads is Options.MaxUploads when that is 0.
	DefaultMaxUploads = 1024

	defaultUploadIdle = 5 * time.Minute
	minSpoolBytes     = 4 << 30
)

// Options configures a Server. Only Store is required.
type Options struct {
	Store *cas.Store
	// Execution advertises the Execution service, which the caller registers.
	Execution bool
	// MaxBlobBytes bounds one blob. It is at most half the store, the default.
	MaxBlobBytes int64
	// MaxUploads bounds the unfinished ByteStream writes.
	MaxUploads int
	// MaxSpoolBytes bounds the sum of their sizes, which is disk space beyond the
	// store's limit. 0 means the store's limit or 4 GiB, whichever is more.
	MaxSpoolBytes int64
	// UploadIdle is how long a write may send nothing, and then how long it can
	// be resumed. 0 means 5 minutes.
	UploadIdle time.Duration
}

// Server is the cache behind the services that Register adds.
type Server struct {
	store      *cas.Store
	execution  bool
	blobBytes  int64
	batchBytes int64
	uploads    *uploads
}

// Register adds the cache's services to g, which should have been made with GRPCOptions.
func Register(g *grpc.Server, o Options) *Server {
	half := o.Store.MaxBytes() / 2
	s := &Server{
		store:      o.Store,
		execution:  o.Execution,
		blobBytes:  min(cmp.Or(o.MaxBlobBytes, half), half),
		batchBytes: min(MaxBatchBytes, half),
		uploads: &uploads{
			store:    o.Store,
			maxCount: cmp.Or(o.MaxUploads, DefaultMaxUploads),
			maxBytes: cmp.Or(o.MaxSpoolBytes, max(o.Store.MaxBytes(), minSpoolBytes)),
			idle:     cmp.Or(o.UploadIdle, defaultUploadIdle),
			byName:   map[uploadName]*upload{},
		},
	}
	repb.RegisterCapabilitiesServer(g, capabilities{s})
	repb.RegisterActionCacheServer(g, actionCache{s})
	bytestream.RegisterByteStreamServer(g, byteStream{s})
	registerStorage(g, storage{Server: s})
	return s
}

// Close discards the unfinished uploads. Call it once the gRPC server has stopped.
func (s *Server) Close() { s.uploads.discardAll() }

// GRPCOptions returns the transport settings that the limits and speeds assume.
func GRPCOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.MaxRecvMsgSize(MaxMessageBytes),
		grpc.MaxConcurrentStreams(2 * DefaultMaxUploads),
		// Fixed windows spare each small call the pings that would size them.
		grpc.StaticStreamWindowSize(2 << 20),
		grpc.StaticConnWindowSize(16 << 20),
		grpc.ReadBufferSize(128 << 10),
		grpc.WriteBufferSize(256 << 10),
		// Workers keep their grown stacks. When all are busy a call gets its own goroutine.
		grpc.NumStreamWorkers(64),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}
}

type capabilities struct{ *Server }

func (c capabilities) GetCapabilities(_ context.Context, req *repb.GetCapabilitiesRequest) (*repb.ServerCapabilities, error) {
	if err := checkInstance(req.GetInstanceName()); err != nil {
		return nil, err
	}
	sha256, zstd := []repb.DigestFunction_Value{repb.DigestFunction_SHA256}, []repb.Compressor_Value{repb.Compressor_ZSTD}
	caps := &repb.ServerCapabilities{
		CacheCapabilities: &repb.CacheCapabilities{
			DigestFunctions:                 sha256,
			ActionCacheUpdateCapabilities:   &repb.ActionCacheUpdateCapabilities{UpdateEnabled: true},
			MaxBatchTotalSizeBytes:          c.batchBytes,
			MaxCasBlobSizeBytes:             c.blobBytes,
			SymlinkAbsolutePathStrategy:     repb.SymlinkAbsolutePathStrategy_ALLOWED,
			SupportedCompressors:            zstd,
			SupportedBatchUpdateCompressors: zstd,
		},
		LowApiVersion:  &semver.SemVer{Major: 2},
		HighApiVersion: &semver.SemVer{Major: 2, Minor: 3},
	}
	if c.execution {
		caps.ExecutionCapabilities = &repb.ExecutionCapabilities{DigestFunction: sha256[0], DigestFunctions: sha256, ExecEnabled: true}
	}
	return caps, nil
}

func (s *Server) checkBlobSize(d cas.Digest) error {
	if d.Size > s.blobBytes {
		return invalid("blob %s is over this cache's limit of %d bytes: raise the cache's size, or leave the blob out", d, s.blobBytes)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// toStatus gives an error of the store its gRPC code. Nil is OK.
func toStatus(err error) *status.Status {
	if st, ok := status.FromError(err); ok {
		return st
	}
	code := codes.Internal
	switch {
	case errors.Is(err, cas.ErrNotFound): // damage too, so that the client uploads the blob again
		code = codes.NotFound
	case cas.NoSpace(err):
		return status.Newf(codes.ResourceExhausted, "the cache has no room: free space on its disk, or set its size to what the disk holds: %v", err)
	case errors.Is(err, cas.ErrBusy), errors.Is(err, cas.ErrClosed):
		code = codes.Unavailable
	}
	return status.New(code, err.Error())
}

func rpcError(err error) error { return toStatus(err).Err() }
