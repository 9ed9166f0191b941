package service

import (
	"crypto/tls"
	"log/slog"
	"net"
	"strconv"
	"strings"

	"github.com/tollgate-ci/tollgate/admission"
	"github.com/tollgate-ci/tollgate/internal/api"
	"github.com/tollgate-ci/tollgate/internal/fault"
)

// The addresses that the command serves when it is given none.
const (
	DefaultGRPC = "127.0.0.1:8470"
	DefaultHTTP = "127.0.0.1:8471"
)

// Options configures a Service.
type Options struct {
	// GRPC and HTTP are the addresses to listen on, as HOST:PORT. An empty one is not served.
	GRPC, HTTP string
	// Dir holds the served store, of at most MaxBytes, and the actions' directories.
	Dir      string
	MaxBytes int64
	// Execute offers this host's capacity, under Admission.
	Execute   bool
	Admission admission.Options
	// API configures the HTTP API and its background work.
	API api.Options
	// CertFile and KeyFile turn on TLS for both ports.
	CertFile, KeyFile string
	// Tokens is the tokens file. Without RequireTokens it is created if it is
	// needed, and callers may read and write without a token.
	Tokens        string
	RequireTokens bool
	Logger        *slog.Logger
}

// background reports whether the API has work even when nobody calls it.
func (o Options) background() bool { return o.API.Custody || o.API.SweepBudget > 0 }

// servesAPI is false without a repository, which leaves the jobs to a server that can finish them.
func (o Options) servesAPI() bool { return len(o.API.Repos) > 0 && (o.HTTP != "" || o.background()) }

// check refuses what is unsafe or would do nothing, before anything is bound or created.
func (o Options) check() error {
	switch {
	case (o.CertFile == "") != (o.KeyFile == ""):
		return fault.Usagef("TLS needs a certificate and its key; give both --tls-cert and --tls-key")
	case o.Execute && o.GRPC == "":
		return fault.Usagef("--execute is served over gRPC; add --grpc %s", DefaultGRPC)
	case o.background() && len(o.API.Repos) == 0:
		return fault.Usagef("--custody and --sweep need a repository; start in one, or name one with --repo")
	}
	for _, address := range []string{o.GRPC, o.HTTP} {
		if address == "" {
			continue
		}
		host, port, err := net.SplitHostPort(address)
		if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
			return fault.Usagef("%q is not an address to listen on; write HOST:PORT, such as %s", address, DefaultGRPC)
		}
		if !isLoopback(host) && (o.CertFile == "" || !o.RequireTokens) {
			return fault.Usagef("%s is not a loopback address, so it needs TLS and tokens; give --tls-cert, --tls-key and --tokens, or listen on 127.0.0.1:%s", address, port)
		}
	}
	if !o.RequireTokens {
		return nil
	}
	_, tokens, err := readTokens(o.Tokens)
	if err == nil && len(tokens) == 0 {
		return fault.Usagef("%s holds no token, so nobody could call; add one with `tollgate token NAME --access read,write --tokens %[1]s`", o.Tokens)
	}
	return err
}

// loadTLS returns nil if TLS is off.
func (o Options) loadTLS() (*tls.Config, error) {
	if o.CertFile == "" {
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
	if err != nil {
		return nil, fault.Usagef("cannot load the TLS certificate: %w; --tls-cert and --tls-key name a PEM certificate chain and its key", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}, nil
}

func (s *Service) listen(address string, pool *slots) (net.Listener, error) {
	// What was checked as loopback must not depend on the name service.
	if host, port, _ := net.SplitHostPort(address); strings.EqualFold(host, "localhost") {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fault.Usagef("%w; choose another address, or port 0 for a free one", err)
	}
	return &listener{l.(*net.TCPListener), pool, &s.refusals}, nil
}
