package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
)

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func TestAdvertisedLimitsAreTheRealOnes(t *testing.T) {
	t.Parallel()
	p := serve(t, 10<<20, Options{})
	all := must(p.GetCapabilities(p.ctx, &repb.GetCapabilitiesRequest{}))
	caps := all.GetCacheCapabilities()
	batch, blob := blobOf(1, int(caps.GetMaxBatchTotalSizeBytes())), blobOf(2, int(caps.GetMaxCasBlobSizeBytes()))
	p.put(batch)
	got := must(p.BatchReadBlobs(p.ctx, &repb.BatchReadBlobsRequest{Digests: []*repb.Digest{digestOf(batch)}}))
	wantEqual(t, digestOf(got.GetResponses()[0].GetData()), digestOf(batch))
	p.wantWrite("uploads/u/"+plain(blob), 0, blob, len(blob))
	p.wantBlob(blob)

	_, err := p.update(item(batch), item([]byte{1}))
	wantCode(t, err, codes.InvalidArgument)
	huge := &repb.Digest{Hash: digestOf(nil).GetHash(), SizeBytes: math.MaxInt64}
	for _, digests := range [][]*repb.Digest{{digestOf(batch), digestOf([]byte{1})}, {huge, huge}, slices.Repeat([]*repb.Digest{{}}, MaxBatchItems+1)} {
		_, err = p.BatchReadBlobs(p.ctx, &repb.BatchReadBlobsRequest{Digests: digests})
		wantCode(t, err, codes.InvalidArgument)
	}
	// The refusal comes with no data sent, and names the limit.
	err = must(p.send(p.ctx, "uploads/u/"+plain(append(blob, 0)), 0, nil, false)).RecvMsg(nil)
	if wantCode(t, err, codes.InvalidArgument); !strings.Contains(err.Error(), "limit of 5242880") {
		t.Fatal(err)
	}
	_, err = p.update(&repb.BatchUpdateBlobsRequest_Request{Data: make([]byte, MaxMessageBytes)})
	wantCode(t, err, codes.ResourceExhausted)

	wantEqual(t, all.GetExecutionCapabilities().GetExecEnabled(), false)
	p = serve(t, 0, Options{Execution: true})
	wantEqual(t, must(p.GetCapabilities(p.ctx, &repb.GetCapabilitiesRequest{})).GetExecutionCapabilities().GetExecEnabled(), true)
}

func TestBatchItemsFailOneByOne(t *testing.T) {
	t.Parallel()
	p := serve(t, 0, Options{MaxBlobBytes: 2 * small})
	good, packed, bad := blobOf(1, small), bytes.Repeat([]byte("ab"), small/2), blobOf(3, small)
	hash := digestOf(bad).GetHash()
	items := []*repb.BatchUpdateBlobsRequest_Request{
		{Digest: &repb.Digest{Hash: hash, SizeBytes: small + 1}, Data: bad},
		{Digest: &repb.Digest{Hash: hash, SizeBytes: math.MaxInt64}, Data: bad},
		{Digest: &repb.Digest{Hash: hash, SizeBytes: -1}, Data: zip(bad), Compressor: repb.Compressor_ZSTD},
		{Digest: &repb.Digest{Hash: strings.ToUpper(hash), SizeBytes: small}, Data: bad},
		{Digest: digestOf(bad), Data: good},
		{Digest: digestOf(nil), Data: bad},
		{Data: bad},
		{Digest: digestOf(bad), Data: bad, Compressor: repb.Compressor_ZSTD},
		{Digest: digestOf(bad), Data: bad, Compressor: repb.Compressor_BROTLI},
		{Digest: digestOf(bad), Data: zip(slices.Concat(bad, make([]byte, large))), Compressor: repb.Compressor_ZSTD},
		item(blobOf(4, 2*small+1)),
	}
	want := append(slices.Repeat([]codes.Code{codes.InvalidArgument}, len(items)), codes.OK, codes.OK, codes.OK)
	items = append(items, item(good), item(nil), &repb.BatchUpdateBlobsRequest_Request{Digest: digestOf(packed), Data: zip(packed), Compressor: repb.Compressor_ZSTD})
	wantEqual(t, must(p.update(items...)), want)

	req := &repb.BatchReadBlobsRequest{Digests: []*repb.Digest{digestOf(bad), {Hash: "x"}, {Hash: digestOf(good).GetHash(), SizeBytes: 5}, digestOf(packed)}}
	got := must(p.BatchReadBlobs(p.ctx, req)).GetResponses()
	for i, want := range []codes.Code{codes.NotFound, codes.InvalidArgument, codes.NotFound, codes.OK} {
		wantCode(t, status.ErrorProto(got[i].GetStatus()), want)
		wantEqual(t, got[i].GetDigest(), req.GetDigests()[i])
	}
	wantEqual(t, got[3].GetData(), packed)
	req.AcceptableCompressors = []repb.Compressor_Value{repb.Compressor_ZSTD}
	got = must(p.BatchReadBlobs(p.ctx, req)).GetResponses()
	wantEqual(t, got[3].GetCompressor(), repb.Compressor_ZSTD)
	wantEqual(t, unzip(got[3].GetData()), packed)
}

func TestEmptyBlobAlwaysExists(t *testing.T) {
	t.Parallel()
	p := serve(t, 0, Options{})
	wantEqual(t, p.has(nil), true)
	p.wantBlob(nil)
	wantEqual(t, len(unzip(must(p.read(zipped(nil), 0, 0)))), 0)
	got := must(p.BatchReadBlobs(p.ctx, &repb.BatchReadBlobsRequest{Digests: []*repb.Digest{digestOf(nil)}}))
	check(t, status.ErrorProto(got.GetResponses()[0].GetStatus()))
	p.wantWrite("uploads/u/"+plain(nil), 0, nil, 0)
	check(t, p.setResult("", 1, resultOf(nil)))
	p.wantResult("", 1, resultOf(nil))
}

func TestFindMissingBlobs(t *testing.T) {
	t.Parallel()
	p := serve(t, 0, Options{})
	held := blobOf(1, small)
	p.put(held)
	missing := []*repb.Digest{digestOf(blobOf(2, 1)), {Hash: digestOf(held).GetHash(), SizeBytes: small + 1}, {Hash: digestOf(held).GetHash()}}
	req := &repb.FindMissingBlobsRequest{
		InstanceName: "a/b", DigestFunction: repb.DigestFunction_SHA256,
		BlobDigests: []*repb.Digest{digestOf(held), missing[0], digestOf(nil), missing[1], missing[2], digestOf(held)},
	}
	wantEqual(t, must(p.FindMissingBlobs(p.ctx, req)).GetMissingBlobDigests(), missing)
	for _, req := range []*repb.FindMissingBlobsRequest{
		{InstanceName: "a/blobs"},
		{InstanceName: strings.Repeat("a", maxInstanceBytes+1)},
		{DigestFunction: repb.DigestFunction_BLAKE3},
		{BlobDigests: []*repb.Digest{{}}},
		{BlobDigests: []*repb.Digest{{Hash: strings.Repeat("g", 64), SizeBytes: 1}}},
		{BlobDigests: []*repb.Digest{{Hash: digestOf(held).GetHash(), SizeBytes: -1}}},
	} {
		_, err := p.FindMissingBlobs(p.ctx, req)
		wantCode(t, err, codes.InvalidArgument)
	}
}

// FindMissingBlobs has a handler of our own, which must not get round authentication.
func TestFindMissingBlobsIsIntercepted(t *testing.T) {
	t.Parallel()
	p := serve(t, 0, Options{}, grpc.UnaryInterceptor(func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if _, err := next(ctx, req); err != nil {
			return nil, err
		}
		return nil, status.Error(codes.PermissionDenied, info.FullMethod)
	}))
	_, err := p.FindMissingBlobs(p.ctx, &repb.FindMissingBlobsRequest{})
	wantEqual(t, status.Convert(err).Message(), repb.ContentAddressableStorage_FindMissingBlobs_FullMethodName)
}

func FuzzDecodeDigestAgreesWithTheLibrary(f *testing.F) {
	usual := encode(digestOf(blobOf(1, 300)))
	for _, seed := range [][]byte{nil, usual, usual[:66], usual[:67], usual[:68], slices.Concat(usual[66:], usual[:66]), slices.Concat(usual, []byte{0x10, 7}), bytes.ToUpper(usual)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var m repb.Digest
		decodeErr := proto.Unmarshal(wire, &m)
		want, wantErr := parseDigest(&m)
		if got, err := decodeDigest(wire); (err == nil) != (decodeErr == nil && wantErr == nil) || err == nil && got != want {
			t.Fatalf("got %s, %v; want %s, %v", got, err, want, errors.Join(decodeErr, wantErr))
		}
	})
}

func TestGetTree(t *testing.T) {
	t.Parallel()
	p := serve(t, 0, Options{})
	shared, absent := dirOf([]byte("1")), dirOf([]byte("2"))
	left, right := dirOf([]byte("3"), shared), dirOf([]byte("4"), shared)
	root := dirOf([]byte("5"), left, absent, right)
	p.put(encode(root), encode(left), encode(right), encode(shared), []byte("\xff"))
	get := func(root []byte, size int32, token string) (dirs []*repb.Directory, tokens []string, err error) {
		stream := must(p.GetTree(p.ctx, &repb.GetTreeRequest{RootDigest: digestOf(root), PageSize: size, PageToken: token}))
		for {
			page, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				return dirs, tokens, nil
			} else if err != nil {
				return nil, nil, err
			}
			dirs, tokens = append(dirs, page.GetDirectories()...), append(tokens, page.GetNextPageToken())
		}
	}
	want := []*repb.Directory{root, left, right, shared}
	dirs, tokens, err := get(encode(root), 1, "")
	check(t, err)
	wantEqual(t, dirs, want)
	wantEqual(t, slices.Index(tokens, ""), 3)
	for i, token := range tokens[:3] {
		dirs, _, err = get(encode(root), 0, token)
		check(t, err)
		wantEqual(t, dirs, want[i+1:])
	}
	_, _, err = get(encode(absent), 0, "")
	wantCode(t, err, codes.NotFound)
	_, _, err = get([]byte("\xff"), 0, "")
	wantCode(t, err, codes.InvalidArgument)
	_, _, err = get(encode(root), 0, "x")
	wantCode(t, err, codes.InvalidArgument)
}
