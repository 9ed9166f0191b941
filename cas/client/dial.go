package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// maxReply bounds one message from the server. A result with 60,000 outputs is
// over gRPC's default of 4 MiB.
const maxReply = 32 << 20

// Options configure a Client.
type Options struct {
	// Token is sent as a bearer token: over TLS, or in the clear to loopback alone.
	Token string
	// CAFile holds the certificates, in PEM, to trust in place of the system's.
	CAFile string
}

// Dial returns a client of grpc://HOST:PORT[/INSTANCE], or of grpcs:// for TLS.
// It connects at the first call, so an error means a bad address or option.
func Dial(address string, o Options) (*Client, error) {
	u, err := parse(address)
	if err != nil {
		return nil, err
	}
	options := []grpc.DialOption{grpc.WithUserAgent("tollgate"), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply))}
	transport := insecure.NewCredentials()
	switch ip, _ := netip.ParseAddr(u.Hostname()); {
	case u.Scheme == "grpcs":
		if transport, err = secure(o.CAFile); err != nil {
			return nil, err
		}
	case ip.IsLoopback() || u.Hostname() == "localhost":
		options = append(options, grpc.WithContextDialer(dialLoopback))
	case o.Token != "":
		return nil, fmt.Errorf("%s would carry the token in the clear: use grpcs://, or set no token", address)
	}
	if strings.ContainsFunc(o.Token, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return nil, errors.New("the token holds a space or a character that is not printable ASCII: give it as the server has it")
	}
	if o.Token != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearer(o.Token)))
	}
	conn, err := grpc.NewClient("passthrough:///"+u.Host, append(options, grpc.WithTransportCredentials(transport))...)
	if err != nil {
		return nil, err
	}
	return &Client{conn: conn, instance: strings.Trim(u.Path, "/")}, nil
}

func parse(address string) (*url.URL, error) {
	const form = "write grpc://HOST:PORT or grpcs://HOST:PORT, and then /INSTANCE if the server needs one"
	if strings.ContainsAny(address, "@?#") { // Not shown, since it may hold a secret.
		return nil, errors.New("an address takes no user, password or query: " + form)
	}
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "grpc" && u.Scheme != "grpcs" || u.Hostname() == "" {
		return nil, fmt.Errorf("%q is not an address: %s", address, form)
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); err != nil || port == 0 {
		return nil, fmt.Errorf("%q has no valid port: %s", address, form)
	}
	reserved := strings.Fields("blobs uploads actions actionResults operations capabilities compressed-blobs")
	for segment := range strings.SplitSeq(u.Path, "/") {
		if slices.Contains(reserved, segment) {
			return nil, fmt.Errorf("%q has %q in its instance name, and the API reserves that word: choose another", address, segment)
		}
	}
	return u, nil
}

func secure(caFile string) (credentials.TransportCredentials, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("the CA file cannot be read: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the CA file %s holds no certificate: give one in PEM", caFile)
		}
	}
	return credentials.NewTLS(config), nil
}

// dialLoopback goes through no proxy, and holds "localhost" to its word.
func dialLoopback(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, resolved string, _ syscall.RawConn) error {
		if to, err := netip.ParseAddrPort(resolved); err != nil || !to.Addr().IsLoopback() {
			return fmt.Errorf("%s resolves to %s, which is not loopback", address, resolved)
		}
		return nil
	}}
	return dialer.DialContext(ctx, "tcp", address)
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

// RequireTransportSecurity is false because Dial has made that decision.
func (bearer) RequireTransportSecurity() bool { return false }
