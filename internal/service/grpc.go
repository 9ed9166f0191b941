package service

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/tollgate-ci/tollgate/cas/server"
)

const (
	byteStream = "/google.bytestream.ByteStream/"
	streamRead = byteStream + "Read"
)

// methods returns every method that may be called. One that a service gains
// stays closed until it is listed here.
func methods(executes bool) map[string]rule {
	rules := map[string]rule{
		healthpb.Health_Check_FullMethodName:                           {},
		repb.Capabilities_GetCapabilities_FullMethodName:               {anyOf: Read | Write | Execute},
		repb.ContentAddressableStorage_FindMissingBlobs_FullMethodName: {anyOf: Read | Write},
		repb.ContentAddressableStorage_BatchReadBlobs_FullMethodName:   {anyOf: Read},
		repb.ContentAddressableStorage_GetTree_FullMethodName:          {anyOf: Read},
		repb.ActionCache_GetActionResult_FullMethodName:                {anyOf: Read},
		streamRead: {anyOf: Read},
		repb.ContentAddressableStorage_BatchUpdateBlobs_FullMethodName: {anyOf: Write},
		byteStream + "Write":            {anyOf: Write},
		byteStream + "QueryWriteStatus": {anyOf: Write},
		// A blob proves itself by its digest, and evidence by its signature. But a client that
		// executes takes a stored result for this host's word, so a stranger may not plant one.
		repb.ActionCache_UpdateActionResult_FullMethodName: {anyOf: Write, token: executes},
	}
	if executes {
		rules[repb.Execution_Execute_FullMethodName] = rule{anyOf: Execute}
		rules[repb.Execution_WaitExecution_FullMethodName] = rule{anyOf: Execute}
	}
	return rules
}

func (s *Service) newGRPC(executes bool) *grpc.Server {
	s.methods = methods(executes)
	options := append(server.GRPCOptions(),
		grpc.InTapHandle(s.admitCall), grpc.ChainUnaryInterceptor(s.unary), grpc.ChainStreamInterceptor(s.stream),
		grpc.MaxHeaderListSize(maxHeaderBytes), grpc.ConnectionTimeout(headerTime),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTime, Time: time.Minute}))
	if s.tls != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(s.tls)))
	}
	g := grpc.NewServer(options...)
	healthpb.RegisterHealthServer(g, grpcHealth{service: s})
	return g
}

// admitCall intercepts a call at its headers, so a refused caller's message is never read.
func (s *Service) admitCall(ctx context.Context, info *tap.Info) (context.Context, error) {
	method := info.FullMethodName
	r, known := s.methods[method]
	if !known {
		s.metrics.count(overGRPC, unknownMethod, codes.Unimplemented.String())
		return ctx, status.Error(codes.Unimplemented, "this server does not offer that method; it executes only if started with --execute")
	}
	header := func(name string) string {
		if values := info.Header[name]; len(values) > 0 {
			return values[0]
		}
		return ""
	}
	if _, no := s.guard.admit(caller{header(":authority"), header("origin"), header("sec-fetch-site"), header("authorization")}, r); no != nil {
		s.metrics.count(overGRPC, method, no.code.String())
		return ctx, s.refuseCall(method, no)
	}
	return ctx, nil
}

func (s *Service) refuseCall(method string, no *refusal) error {
	s.refusals.warn("refused", method, no.message)
	return status.Error(no.code, no.message)
}

func (s *Service) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (response any, err error) {
	err = s.call(info.FullMethod, func() (err error) {
		response, err = handler(ctx, request)
		return err
	})
	if batch, ok := response.(*repb.BatchReadBlobsResponse); ok {
		s.metrics.batch(batch)
	}
	return response, err
}

func (s *Service) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return s.call(info.FullMethod, func() error { return handler(service, stream) })
}

// call runs a handler within the limit, and measures it.
func (s *Service) call(method string, handle func() error) (err error) {
	start := time.Now()
	defer func() {
		if p := recover(); p != nil {
			s.log.Error("a call panicked", "method", method, "panic", fmt.Sprint(p), "stack", string(debug.Stack()))
			err = status.Error(codes.Internal, "the server failed; see its log")
		}
		code := status.Code(err)
		if code == codes.Internal || code == codes.DataLoss {
			s.failures.warn("failed", method, err.Error())
		}
		s.metrics.call(method, code, time.Since(start))
	}()
	if method != healthpb.Health_Check_FullMethodName {
		if no := s.calls.take(); no != nil {
			return s.refuseCall(method, no)
		}
		defer s.calls.release()
	}
	return handle()
}

// grpcHealth has no Watch, with which a caller without a token could hold a stream open.
type grpcHealth struct {
	healthpb.UnimplementedHealthServer
	service *Service
}

func (h grpcHealth) Check(_ context.Context, request *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	if _, ok := h.service.grpc.GetServiceInfo()[request.GetService()]; !ok && request.GetService() != "" {
		return nil, status.Error(codes.NotFound, "no such service; ask about \"\" for the whole server")
	}
	if h.service.ready() != nil {
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}, nil
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}, nil
}
