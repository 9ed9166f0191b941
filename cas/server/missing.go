package server

import (
	"context"
	"slices"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tollgate-ci/tollgate/cas"
)

// digestsField numbers the digests in both the request and the response of
// FindMissingBlobs, so a missing one is echoed as it came.
const digestsField = 2

// registerStorage has FindMissingBlobs work on the encoded request. Decoding
// would allocate twice for each digest, and cost more than looking it up.
// Interceptors therefore see that request as an emptypb.Empty.
func registerStorage(g *grpc.Server, s storage) {
	desc := repb.ContentAddressableStorage_ServiceDesc
	desc.Methods = slices.Clone(desc.Methods)
	at := slices.IndexFunc(desc.Methods, func(m grpc.MethodDesc) bool { return m.MethodName == "FindMissingBlobs" })
	info := &grpc.UnaryServerInfo{Server: s, FullMethod: repb.ContentAddressableStorage_FindMissingBlobs_FullMethodName}
	handle := func(_ context.Context, req any) (any, error) {
		return s.findMissing(req.(*emptypb.Empty).ProtoReflect().GetUnknown())
	}
	desc.Methods[at].Handler = func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		req := &emptypb.Empty{}
		if err := decode(req); err != nil {
			return nil, err
		}
		if intercept == nil {
			return handle(ctx, req)
		}
		return intercept(ctx, req, info, handle)
	}
	g.RegisterService(&desc, s)
}

func (s storage) findMissing(wire []byte) (*repb.FindMissingBlobsResponse, error) {
	const leastDigestBytes = 68
	digests := make([]cas.Digest, 0, len(wire)/leastDigestBytes)
	spans := make([][2]int32, 0, cap(digests))
	var others []byte
	for at := 0; at < len(wire); {
		number, kind, n := protowire.ConsumeField(wire[at:])
		if n < 0 {
			return nil, invalid("malformed request: %v", protowire.ParseError(n))
		}
		field := wire[at : at+n]
		if number == digestsField && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(field)
			body, _ := protowire.ConsumeBytes(field[tag:])
			d, err := decodeDigest(body)
			if err != nil {
				return nil, err
			}
			digests, spans = append(digests, d), append(spans, [2]int32{int32(at), int32(at + n)})
		} else {
			others = append(others, field...)
		}
		at += n
	}
	var req repb.FindMissingBlobsRequest
	if err := proto.Unmarshal(others, &req); err != nil {
		return nil, invalid("malformed request: %v", err)
	}
	if err := checkScope(&req); err != nil {
		return nil, err
	}
	held, err := s.store.HasEach(digests)
	if err != nil {
		return nil, rpcError(err)
	}
	missing := wire[:0]
	for i, span := range spans {
		if !held[i] {
			missing = append(missing, wire[span[0]:span[1]]...)
		}
	}
	resp := &repb.FindMissingBlobsResponse{}
	resp.ProtoReflect().SetUnknown(missing)
	return resp, nil
}

// decodeDigest reads the usual encoding of a Digest in place, and leaves any
// other to the library.
func decodeDigest(wire []byte) (cas.Digest, error) {
	const hashTag, sizeTag, hashEnd = "\x0a\x40", 0x10, 66
	if len(wire) > hashEnd && string(wire[:len(hashTag)]) == hashTag && wire[hashEnd] == sizeTag {
		if size, n := protowire.ConsumeVarint(wire[hashEnd+1:]); hashEnd+1+n == len(wire) {
			d := cas.Digest{Size: int64(size)}
			err := d.Hash.UnmarshalText(wire[len(hashTag):hashEnd])
			return checkDigest(d, err)
		}
	}
	var d repb.Digest
	if err := proto.Unmarshal(wire, &d); err != nil {
		return cas.Digest{}, invalid("malformed digest: %v", err)
	}
	return parseDigest(&d)
}
