package redislog

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tollgate-ci/tollgate/internal/redistest"
	"github.com/tollgate-ci/tollgate/queue"
	"github.com/tollgate-ci/tollgate/queue/logtest"
)

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	logtest.Want(t, err, nil)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// silent returns an address that takes connections and never answers.
func silent(t *testing.T) string { return listen(t).Addr().String() }

// proxy forwards to addr, and hangs up in place of each reply that drop picks.
func proxy(t *testing.T, addr string, drop func(reply []byte) bool) string {
	listener := listen(t)
	forward := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", addr)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(server, client)
			server.Close()
		}()
		for reply := make([]byte, 1<<16); ; {
			n, err := server.Read(reply)
			if err != nil || drop(reply[:n]) {
				return
			}
			_, _ = client.Write(reply[:n])
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forward(client)
		}
	}()
	return "redis://" + listener.Addr().String()
}

func TestLostReply(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	var drops atomic.Int32
	l := open(t, proxy(t, s.Addr, func(reply []byte) bool {
		return !bytes.Contains(reply, []byte("proto")) && drops.Add(-1) >= 0 // HELLO passes.
	}))
	drops.Store(1)
	first := logtest.Fill(t, l, 1)[0]

	drops.Store(100)
	_, err := l.Append(t.Context(), first.Position, "key", first.Body)
	logtest.Want(t, err, queue.ErrUnreachable)
	if n := admin(t, s, "XLEN "+stream); n != int64(2) {
		t.Fatalf("the stream has %v entries", n)
	}
	drops.Store(0)
	second, err := l.Append(t.Context(), first.Position, "key", first.Body)
	logtest.Want(t, err, nil)
	logtest.Holds(t, l, first, second)

	drops.Store(1)
	where, err := l.Restart(t.Context())
	logtest.Want(t, err, nil)
	if n := admin(t, s, "XLEN "+strings.NewReplacer("the Redis keys ", "", "*", records).Replace(where)); n != int64(2) {
		t.Errorf("%s hold %v entries", where, n)
	}
}

func TestOpenTakesTwoRoundTrips(t *testing.T) {
	t.Parallel()
	var replies atomic.Int32
	open(t, proxy(t, redistest.Start(t).Addr, func([]byte) bool { return replies.Add(1) < 0 }))
	if n := replies.Load(); n > 2 {
		t.Errorf("it took %d", n)
	}
}

func TestUnreachable(t *testing.T) {
	t.Parallel()
	dead := redistest.Start(t)
	dead.Kill()
	for _, addr := range []string{dead.Addr, silent(t)} {
		_, err := Open(t.Context(), "redis://u:"+secret+"@"+addr, "main")
		logtest.Want(t, err, queue.ErrUnreachable)
		if text := err.Error(); !strings.Contains(text, addr) || !strings.Contains(text, "does not fall back") || strings.Contains(text, secret) {
			t.Error(text)
		}
	}
}

// selfSigned writes a certificate for loopback, with its key, to one file.
func selfSigned(t *testing.T) string {
	public, private, err := ed25519.GenerateKey(nil)
	logtest.Want(t, err, nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	logtest.Want(t, err, nil)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	logtest.Want(t, err, nil)
	path := filepath.Join(t.TempDir(), "cert.pem")
	data := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	logtest.Want(t, os.WriteFile(path, data, 0o600), nil)
	return path
}

func TestTLS(t *testing.T) {
	t.Parallel()
	cert := selfSigned(t)
	s := redistest.Start(t, "--port", "0", "--tls-port", redistest.Port, "--tls-cert-file", cert, "--tls-key-file", cert, "--tls-auth-clients", "no")
	l := open(t, "rediss://"+s.Addr+"?ca_file="+url.QueryEscape(cert))
	logtest.Holds(t, l, logtest.Fill(t, l, 2)...)
	refuses(t, "rediss://"+s.Addr, "SSL_CERT_FILE")
	refuses(t, "rediss://"+s.Addr+"?ca_file="+url.QueryEscape(selfSigned(t)), "SSL_CERT_FILE")
}

// The URL names a node with no slots, so every log is reached through MOVED.
func TestCluster(t *testing.T) {
	t.Parallel()
	node := func() (*redistest.Server, string) {
		addr, err := redistest.FreeAddr()
		logtest.Want(t, err, nil)
		_, bus, _ := net.SplitHostPort(addr)
		return redistest.Start(t, "--cluster-enabled", "yes", "--cluster-port", bus), bus
	}
	seed, _ := node()
	owner, bus := node()
	admin(t, owner, "CLUSTER ADDSLOTSRANGE 0 16383")
	admin(t, seed, "CLUSTER MEET "+strings.Replace(owner.Addr, ":", " ", 1)+" "+bus)
	began := time.Now()
	for _, s := range []*redistest.Server{seed, owner} {
		for !strings.Contains(fmt.Sprint(admin(t, s, "CLUSTER INFO")), "cluster_state:ok") {
			if time.Sleep(50 * time.Millisecond); time.Since(began) > time.Minute {
				t.Fatal("the cluster did not form")
			}
		}
	}
	refuses(t, seed.URL+"/1", "no such database")
	logtest.Run(t, opener(seed.URL))
}

func TestResolve(t *testing.T) {
	for to, want := range map[string]string{"b:2": "b:2", ":2": "a:2", "::1:2": "[::1]:2", "[::1]:2": "[::1]:2"} {
		if got := resolve("a:1", to); got != want {
			t.Errorf("%s resolves to %s, want %s", to, got, want)
		}
	}
}
