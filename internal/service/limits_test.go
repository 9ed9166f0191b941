package service

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

func quiet(tb testing.TB, o Options) *Service {
	tb.Helper()
	o.GRPC, o.Dir, o.Logger = "127.0.0.1:0", tb.TempDir(), slog.New(slog.DiscardHandler)
	s, err := Open(tb.Context(), o)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(s.stop)
	return s
}

func TestAConnectionPastTheLimitIsClosed(t *testing.T) {
	s := quiet(t, Options{})
	s.grpcConnections.limit = 1
	accepted := make(chan net.Conn, 3)
	go func() {
		for conn, err := s.grpcListener.Accept(); err == nil; conn, err = s.grpcListener.Accept() {
			accepted <- conn
		}
	}()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", s.grpcListener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		return conn
	}
	for range 2 {
		dial()
		first := <-accepted
		if _, err := dial().Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Fatalf("the second connection: %v", err)
		}
		// Closing twice frees one place, not two.
		first.Close()
		first.Close()
	}
}

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	s := quiet(t, Options{})
	if err := s.call(streamRead, func() error { panic("a fault") }); status.Code(err) != codes.Internal || s.calls.used.Load() != 0 {
		t.Errorf("got %v, with %d calls still counted", err, s.calls.used.Load())
	}
}

// BenchmarkInterceptors measures what a token, the limit and the metrics add to a call.
func BenchmarkInterceptors(b *testing.B) {
	path := DefaultTokens(b.TempDir())
	secret, err := AddToken(b.Context(), path, "ci", Read)
	if err != nil {
		b.Fatal(err)
	}
	s := quiet(b, Options{Tokens: path, RequireTokens: true})
	info := &tap.Info{FullMethodName: streamRead, Header: metadata.MD{":authority": {"127.0.0.1:1"}, "authorization": {"Bearer " + secret}}}
	for b.Loop() {
		_, err := s.admitCall(context.Background(), info)
		if err := s.call(streamRead, func() error { return err }); err != nil {
			b.Fatal(err)
		}
	}
}
