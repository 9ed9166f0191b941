//go:build linux

package e2e

import (
	"bufio"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tollgate-ci/tollgate/cas"
	"github.com/tollgate-ci/tollgate/cas/client"
)

// service is a running `tollgate serve`.
type service struct {
	*process
	grpc, http string // URLs
	token      string // has every access
}

// serve starts a server in the lane on free ports, and waits until it is ready.
func (l *lane) serve(args ...string) *service {
	l.t.Helper()
	var file []string
	if i := slices.Index(args, "--tokens"); i >= 0 {
		file = args[i : i+2]
	}
	token := l.token("test-"+rand.Text(), "read,write,execute", file...)
	s := l.start(append([]string{"serve", "--json", "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"}, args...)...).serving()
	s.token = token
	return s
}

// token makes a token on the lane's host.
func (l *lane) token(name, access string, args ...string) string {
	l.t.Helper()
	return strings.TrimSpace(l.tollgate(append([]string{"token", name, "--access", access}, args...)...).exits(0).stdout)
}

// serving waits for the addresses that `serve --json` writes once it is ready.
func (p *process) serving() *service {
	p.t.Helper()
	eventually(p.t, "the server is ready", func() bool {
		select {
		case <-p.done:
			return true
		default:
			return strings.HasSuffix(p.stdout.String(), "\n")
		}
	})
	var bound struct{ GRPC, HTTP string }
	if err := json.Unmarshal([]byte(p.stdout.String()), &bound); err != nil || bound.GRPC+bound.HTTP == "" {
		p.t.Fatalf("%v did not start:\n%s%s", p.cmd.Args, &p.stdout, &p.stderr)
	}
	return &service{process: p, grpc: bound.GRPC, http: bound.HTTP}
}

// as returns a connection that sends token, or none if it is empty.
func (s *service) as(token string) *grpc.ClientConn {
	s.t.Helper()
	c, err := client.Dial(s.grpc, client.Options{Token: token})
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(c.Close)
	return c.Conn()
}

// probeCall sends a method an empty request, and returns its status.
func probeCall(ctx context.Context, conn *grpc.ClientConn, method string) codes.Code {
	return status.Code(conn.Invoke(ctx, method, &emptypb.Empty{}, &emptypb.Empty{}))
}

// fetch sends a request with headers given as "Name: value", and returns the answer.
func (s *service) fetch(c *http.Client, method, path, body string, headers ...string) (int, string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.http+path, strings.NewReader(body))
	if err != nil {
		s.t.Fatal(err)
	}
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			request.Host = value
		} else {
			request.Header.Set(name, value)
		}
	}
	response, err := c.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	for name := range response.Header {
		if strings.HasPrefix(name, "Access-Control-") {
			s.t.Errorf("%s %s sends %s", method, path, name)
		}
	}
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

// answers requires the status of a request with no body.
func (s *service) answers(want int, method, path string, headers ...string) string {
	s.t.Helper()
	got, text := s.fetch(http.DefaultClient, method, path, "", headers...)
	if got != want {
		s.t.Errorf("%s %s with %q: %d, want %d: %s", method, path, headers, got, want, text)
	}
	return text
}

func bearerHeader(token string) string { return "Authorization: Bearer " + token }

const (
	servedCapabilities = repb.Capabilities_GetCapabilities_FullMethodName
	servedRuns         = "/v1/runs"
)

func TestServeRefusesUnsafeOrBadOptions(t *testing.T) {
	t.Parallel()
	l := gated(t, "true", nil)
	tokens := filepath.Join(l.outside, "tokens")
	l.token("ci", "read", "--tokens", tokens)
	cert, key := l.certificate()
	shared := l.put("shared", "")
	if err := os.Chmod(shared, 0o666); err != nil {
		t.Fatal(err)
	}
	const free = "--grpc 127.0.0.1:0 "
	for args, says := range map[string]string{
		"serve --grpc :0": "needs TLS and tokens",
		"serve --http 0.0.0.0:0 --tokens " + tokens:                                "needs TLS and tokens",
		"serve " + free + "--http [::]:0 --tls-cert " + cert + " --tls-key " + key: "needs TLS and tokens",
		"serve --grpc 8470":                                               "HOST:PORT",
		"serve --http 127.0.0.1:0 --execute":                              "add --grpc",
		"serve " + free + "--tls-cert " + cert:                            "--tls-key",
		"serve " + free + "--tls-cert " + key + " --tls-key " + key:       "cannot load",
		"serve " + free + "--tokens=":                                     "is empty",
		"serve " + free + "--tokens absent":                               "creates it",
		"serve " + free + "--tokens " + l.put("empty", ""):                "holds no token",
		"serve " + free + "--tokens " + l.put("torn", "ci read\n"):        "torn:1",
		"serve " + free + "--tokens " + shared:                            "chmod 600",
		"serve " + free + "--max-size much":                               "--max-size",
		"serve " + free + "--sweep 5":                                     "has no unit",
		"serve " + free + "--repo absent":                                 "absent",
		"serve " + free + "--custody -C " + l.outside:                     "need a repository",
		"serve " + free + "--dir " + l.getenv("TOLLGATE_HOME") + "/cache": "own store",
		"token ci":                                  "--access",
		"token ci --access root":                    "read,write,execute",
		"token #ci --access read":                   "cannot name",
		"token ci --access read --tokens " + tokens: "already has",
		"token nobody --revoke":                     "no token named",
	} {
		l.tollgate(strings.Fields(args)...).exits(2, says)
	}
}

func TestServeKeepsAccessesApart(t *testing.T) {
	t.Parallel()
	l := gated(t, "true", nil)
	file := filepath.Join(l.getenv("TOLLGATE_HOME"), "tokens")
	s := l.serve("--execute", "--tokens", file)
	tokens := map[string]string{"none": "", "wrong": "tg_wrong"}
	for _, access := range []string{"read", "write", "execute"} {
		tokens[access] = l.token(access, access) // made while the server runs
	}
	for access, token := range tokens {
		conn, refusal, httpRefusal := s.as(token), codes.PermissionDenied, http.StatusForbidden
		if access == "none" || access == "wrong" {
			refusal, httpRefusal = codes.Unauthenticated, http.StatusUnauthorized
		}
		for method, allowed := range map[string]string{
			healthpb.Health_Check_FullMethodName:                           "none wrong read write execute",
			servedCapabilities:                                             "read write execute",
			repb.ContentAddressableStorage_FindMissingBlobs_FullMethodName: "read write",
			repb.ContentAddressableStorage_BatchReadBlobs_FullMethodName:   "read",
			repb.ContentAddressableStorage_GetTree_FullMethodName:          "read",
			repb.ActionCache_GetActionResult_FullMethodName:                "read",
			"/google.bytestream.ByteStream/Read":                           "read",
			"/google.bytestream.ByteStream/Write":                          "write",
			"/google.bytestream.ByteStream/QueryWriteStatus":               "write",
			repb.ContentAddressableStorage_BatchUpdateBlobs_FullMethodName: "write",
			repb.ActionCache_UpdateActionResult_FullMethodName:             "write",
			repb.Execution_Execute_FullMethodName:                          "execute",
			repb.Execution_WaitExecution_FullMethodName:                    "execute",
		} {
			got := probeCall(t.Context(), conn, method)
			served := got == codes.OK || got == codes.InvalidArgument || got == codes.NotFound
			if may := strings.Contains(allowed, access); may && !served || !may && got != refusal {
				t.Errorf("%s with access %s: %v", method, access, got)
			}
		}
		if got := probeCall(t.Context(), conn, repb.ContentAddressableStorage_SpliceBlob_FullMethodName); got != codes.Unimplemented {
			t.Errorf("an unlisted method with access %s: %v", access, got)
		}
		s.answers(http.StatusOK, "GET", "/readyz", bearerHeader(token))
		s.answers(cmp.Or(map[string]int{"read": http.StatusOK}[access], httpRefusal), "GET", "/metrics", bearerHeader(token))
		if got, text := s.fetch(http.DefaultClient, "POST", servedRuns, "{", bearerHeader(token), "Content-Type: application/json"); got != cmp.Or(map[string]int{"execute": http.StatusBadRequest}[access], httpRefusal) {
			t.Errorf("a run with access %s: %d %s", access, got, text)
		}
	}

	stored, _ := os.ReadFile(file)
	if info, err := os.Stat(file); err != nil || info.Mode() != 0o600 {
		t.Errorf("the tokens file: %v, %v", info, err)
	}
	l.tollgate("token", "read", "--revoke").exits(0)
	revoked, kept := s.as(tokens["read"]), s.as(s.token)
	eventually(t, "the token is revoked", func() bool { return probeCall(t.Context(), revoked, servedCapabilities) == codes.Unauthenticated })
	s.answers(http.StatusOK, "GET", "/metrics", bearerHeader(s.token))
	if err := os.WriteFile(file, append(stored, s.token...), 0o600); err != nil {
		t.Fatal(err)
	}
	eventually(t, "a damaged file lets nobody in", func() bool { return probeCall(t.Context(), kept, servedCapabilities) == codes.Unauthenticated })

	s.signal(syscall.SIGINT)
	if r := s.wait().exits(0, `"by":"execute"`, "no token is accepted"); strings.Contains(r.stderr+string(stored), "tg_") {
		t.Errorf("a token is written down:\n%s%s", r.stderr, stored)
	}
}

func TestServeNeedsATokenToExecuteOnLoopback(t *testing.T) {
	t.Parallel()
	l := gated(t, "true", nil)
	s := l.start("serve", "--json", "--grpc", "localhost:0", "--http", "127.0.0.1:0", "--execute").serving()
	if info, err := os.Stat(filepath.Join(l.getenv("TOLLGATE_HOME"), "tokens")); err != nil || info.Mode() != 0o600 {
		t.Errorf("the tokens file: %v, %v", info, err)
	}
	stranger, owner := s.as(""), s.as(l.token("me", "write,execute"))
	for _, method := range []string{repb.Execution_Execute_FullMethodName, repb.ActionCache_UpdateActionResult_FullMethodName} {
		if without, with := probeCall(t.Context(), stranger, method), probeCall(t.Context(), owner, method); without != codes.Unauthenticated || with != codes.InvalidArgument {
			t.Errorf("%s: %v without a token, %v with one", method, without, with)
		}
	}
	if got := probeCall(t.Context(), stranger, repb.ContentAddressableStorage_BatchUpdateBlobs_FullMethodName); got != codes.OK {
		t.Errorf("an upload without a token: %v", got)
	}
	if text := s.answers(http.StatusUnauthorized, "POST", servedRuns); !strings.Contains(text, "tollgate token") {
		t.Errorf("the refusal has no remedy: %s", text)
	}
}

func TestServeRefusesWebPages(t *testing.T) {
	t.Parallel()
	s := gated(t, "true", nil).serve()
	for _, header := range []string{"Origin: http://page.test", "Origin: null", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site",
		"Host: page.test", "Host: localhost.page.test:80", "Host: 0.0.0.0"} {
		s.answers(http.StatusForbidden, "GET", "/healthz", header)
		s.answers(http.StatusForbidden, "OPTIONS", servedRuns, header)
		s.answers(http.StatusForbidden, "POST", servedRuns, header, bearerHeader(s.token))
	}
	s.answers(http.StatusOK, "GET", "/healthz", "Sec-Fetch-Site: none", "Host: localhost")
	conn := s.as(s.token)
	for name, value := range map[string]string{"origin": "http://page.test", "sec-fetch-site": "cross-site"} {
		if got := probeCall(metadata.AppendToOutgoingContext(t.Context(), name, value), conn, servedCapabilities); got != codes.PermissionDenied {
			t.Errorf("a call with %s: %v", name, got)
		}
	}
	err := conn.Invoke(t.Context(), servedCapabilities, &emptypb.Empty{}, &emptypb.Empty{}, grpc.CallAuthority("page.test"))
	if status.Code(err) != codes.PermissionDenied {
		t.Errorf("a call to a rebound name: %v", err)
	}
}

// certificate writes a self-signed certificate for 127.0.0.1 and cache.test, and its key.
func (l *lane) certificate() (certFile, keyFile string) {
	l.t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"cache.test"}}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if certErr != nil || err != nil {
		l.t.Fatal(certErr, err)
	}
	return l.put("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))),
		l.put("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func TestServeOverTLSAndDoctor(t *testing.T) {
	t.Parallel()
	l := gated(t, "true", nil)
	cert, key := l.certificate()
	s := l.serve("--execute", "--tls-cert", cert, "--tls-key", key, "--tokens", filepath.Join(l.outside, "tokens"))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(strings.Join(l.lines("cert.pem"), "\n")))
	secure := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	for host, want := range map[string]int{"cache.test": http.StatusOK, "page.test": http.StatusForbidden} {
		if got, text := s.fetch(secure, "GET", "/metrics", "", "Host: "+host, bearerHeader(s.token)); got != want {
			t.Errorf("as %s: %d %s", host, got, text)
		}
	}

	farm := l.with("TOLLGATE_CACHE="+s.grpc, "TOLLGATE_REMOTE="+s.grpc, "TOLLGATE_TOKEN="+s.token, "TOLLGATE_CA_FILE="+cert)
	doctor := func(l *lane) result { return l.tollgate("doctor", "-C", l.outside) }
	doctor(farm).exits(0, "ok   shared", "ok   remote")
	doctor(farm.with("TOLLGATE_TOKEN=tg_wrong")).exits(1, "fail shared", "fail remote", "unknown or revoked")
	reader := l.token("reader", "read", "--tokens", filepath.Join(l.outside, "tokens"))
	doctor(farm.with("TOLLGATE_TOKEN="+reader)).exits(1, "ok   shared", "fail remote", "lacks execute access")
	doctor(farm.with("TOLLGATE_CA_FILE=")).exits(1, "fail shared", "certificate")
	doctor(l.with("TOLLGATE_CACHE="+strings.Replace(s.grpc, "grpcs", "grpc", 1))).exits(1, "fail shared")
	cacheOnly := gated(t, "true", nil).serve()
	doctor(l.with("TOLLGATE_CACHE="+cacheOnly.grpc, "TOLLGATE_REMOTE="+cacheOnly.grpc)).exits(1, "ok   shared", "fail remote", "--execute")
}

func TestServeOutsideARepositoryCountsAndStops(t *testing.T) {
	t.Parallel()
	l := gated(t, "true", nil)
	s := l.serve("-C", l.outside, "--max-size", "64MiB")
	c, err := client.Dial(s.grpc, client.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	data, absent := []byte("a blob"), cas.Sum([]byte("absent"))
	digest := cas.Sum(data)
	if err := cmp.Or(c.Upload(t.Context(), client.Blob{Digest: digest, Data: data}), c.SetResult(t.Context(), digest, &repb.ActionResult{ExitCode: 1})); err != nil {
		t.Fatal(err)
	}
	for range 20 {
		_, hit := c.Result(t.Context(), digest)
		_, miss := c.Result(t.Context(), absent)
		if found, err := c.Download(t.Context(), digest, absent); hit != nil || miss == nil || len(found) != 1 {
			t.Fatal(hit, miss, found, err)
		}
	}
	s.answers(http.StatusNotFound, "GET", "/made-up")
	metrics := s.answers(http.StatusOK, "GET", "/metrics")
	for _, want := range []string{
		`lookups_total{kind="result",outcome="hit"} 20`, `lookups_total{kind="result",outcome="miss"} 20`,
		`lookups_total{kind="blob",outcome="hit"} 20`, `lookups_total{kind="blob",outcome="miss"} 20`,
		`requests_total{code="NotFound",method="` + repb.ActionCache_GetActionResult_FullMethodName + `",protocol="grpc"} 20`,
		`requests_total{code="404",method="unknown",protocol="http"} 1`,
		`GetActionResult",protocol="grpc"} 40`, "store_max_bytes 6.7108864e+07",
	} {
		if !strings.Contains(metrics, want+"\n") {
			t.Errorf("no %s in:\n%s", want, metrics)
		}
	}
	l.tollgate("serve", "--grpc", strings.TrimPrefix(s.grpc, "grpc://")).exits(2, "choose another address")

	// An upload that never ends cannot hold the server.
	if _, err := c.Conn().NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, "/google.bytestream.ByteStream/Write"); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the upload is open", func() bool {
		return strings.Contains(s.answers(http.StatusOK, "GET", "/metrics"), `tollgate_in_use{resource="gRPC calls"} 1`)
	})
	s.signal(syscall.SIGTERM)
	lines := strings.Split(strings.TrimSpace(s.wait().exits(0, "cut short", `"stopped"`).stderr), "\n")
	if len(lines) > 10 || slices.ContainsFunc(lines, func(line string) bool { return !json.Valid([]byte(line)) }) {
		t.Errorf("the log is not a few lines of JSON: %q", lines)
	}

	l.tollgate("gc", "--all").exits(0)
	again := l.start("serve", "--json", "--grpc", "127.0.0.1:0").serving()
	_, err = repb.NewActionCacheClient(again.as("")).GetActionResult(t.Context(), &repb.GetActionResultRequest{ActionDigest: client.ToProto(digest)})
	if err != nil || again.http != "" {
		t.Errorf("after emptying the host's own store: %v; HTTP is on %q", err, again.http)
	}
}

func TestServeLetsAnActionFinishBeforeStopping(t *testing.T) {
	t.Parallel()
	l := gated(t, "true", nil)
	s := l.serve("--execute")
	conn := s.as(s.token)
	upload := &repb.BatchUpdateBlobsRequest{}
	add := func(m proto.Message) *repb.Digest {
		data, _ := proto.Marshal(m)
		upload.Requests = append(upload.Requests, &repb.BatchUpdateBlobsRequest_Request{Digest: client.ToProto(cas.Sum(data)), Data: data})
		return client.ToProto(cas.Sum(data))
	}
	command := &repb.Command{Arguments: []string{"/bin/sh", "-c", `echo yes >"$0/started"; until [ -e "$0/go" ] || [ ! -e "$0" ]; do sleep 0.02; done; exit 7`, l.outside}}
	action := add(&repb.Action{CommandDigest: add(command), InputRootDigest: add(&repb.Directory{})})
	if _, err := repb.NewContentAddressableStorageClient(conn).BatchUpdateBlobs(t.Context(), upload); err != nil {
		t.Fatal(err)
	}
	updates, err := repb.NewExecutionClient(conn).Execute(t.Context(), &repb.ExecuteRequest{ActionDigest: action})
	if err != nil {
		t.Fatal(err)
	}
	l.await("started")
	if metrics := s.answers(http.StatusOK, "GET", "/metrics"); !strings.Contains(metrics, `tollgate_actions{state="running"} 1`) {
		t.Errorf("the action is not counted:\n%s", metrics)
	}
	s.signal(syscall.SIGTERM)
	eventually(t, "the server is unready", func() bool {
		health, _ := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
		return health.GetStatus() == healthpb.HealthCheckResponse_NOT_SERVING
	})
	s.answers(http.StatusServiceUnavailable, "GET", "/readyz")
	s.answers(http.StatusOK, "GET", "/healthz")
	s.answers(http.StatusServiceUnavailable, "POST", servedRuns, bearerHeader(s.token))
	l.put("go", "")
	var response repb.ExecuteResponse
	for done := false; !done; {
		update, err := updates.Recv()
		if err != nil {
			t.Fatal(err)
		}
		done = update.GetResponse().UnmarshalTo(&response) == nil
	}
	if response.GetResult().GetExitCode() != 7 {
		t.Errorf("the action did not finish: %v", &response)
	}
	s.wait().exits(0)
}

func TestServeCountsJobsAndEndsStreamsOnStopping(t *testing.T) {
	t.Parallel()
	l := gated(t, "true", nil)
	s := l.serve()
	events, err := http.Get(s.http + "/v1/events")
	if err != nil || events.StatusCode != http.StatusOK {
		t.Fatal(events, err)
	}
	defer events.Body.Close()
	body, _ := json.Marshal(map[string]string{"checkout": l.Dir})
	if got, text := s.fetch(http.DefaultClient, "POST", servedRuns, string(body), bearerHeader(s.token)); got != http.StatusAccepted {
		t.Fatal(got, text)
	}
	counted := regexp.MustCompile(`tollgate_jobs\{state="\w+"\} 1\n`)
	if metrics := s.answers(http.StatusOK, "GET", "/metrics"); !counted.MatchString(metrics) {
		t.Errorf("the job is not counted:\n%s", metrics)
	}
	s.signal(syscall.SIGTERM)
	if _, err := io.ReadAll(events.Body); err != nil {
		t.Errorf("the stream was cut, not ended: %v", err)
	}
	s.wait().exits(0)
	if err := os.RemoveAll(filepath.Join(l.getenv("TOLLGATE_HOME"), "cache")); err != nil {
		t.Fatal(err)
	}
	if metrics := l.serve().answers(http.StatusOK, "GET", "/metrics"); !counted.MatchString(metrics) {
		t.Errorf("the job went with the cache directory:\n%s", metrics)
	}
}

func TestServeRefusesPastItsLimits(t *testing.T) {
	t.Parallel()
	s := gated(t, "true", nil).serve()
	inUse := func(resource string, n int) {
		eventually(t, fmt.Sprint(n, " ", resource, " are open"), func() bool {
			return strings.Contains(s.answers(http.StatusOK, "GET", "/metrics"), fmt.Sprintf("tollgate_in_use{resource=%q} %d\n", resource, n))
		})
	}
	var open []net.Conn
	send := func(text string) net.Conn {
		conn, err := net.Dial("tcp", strings.TrimPrefix(s.http, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(patience))
		fmt.Fprint(conn, text)
		open = append(open, conn)
		return conn
	}
	post := func(length int) net.Conn {
		return send(fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\n%s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n", servedRuns, bearerHeader(s.token), length))
	}
	replies := func(conn net.Conn, want string) {
		t.Helper()
		if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, want) {
			t.Errorf("got %q, %v; want %s", line, err, want)
		}
	}
	silent := send("GET /healthz HTTP/1.1\r\n")
	replies(post(64<<10+1), "413")
	s.answers(http.StatusRequestHeaderFieldsTooLarge, "GET", "/healthz", "Padding: "+strings.Repeat("x", 80<<10))
	for range 256 {
		post(10) // The body never comes.
	}
	inUse("HTTP requests", 256)
	replies(post(10), "503")
	s.answers(http.StatusOK, "GET", "/readyz")
	for _, conn := range open[1:] {
		conn.Close()
	}
	inUse("HTTP requests", 0)

	ctx, cancel := context.WithCancel(t.Context())
	for range 8 {
		conn := s.as("")
		for range 1024 {
			if _, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, "/google.bytestream.ByteStream/Write"); err != nil {
				t.Fatal(err)
			}
		}
	}
	inUse("gRPC calls", 8192)
	conn := s.as("")
	if call, health := probeCall(ctx, conn, servedCapabilities), probeCall(ctx, conn, healthpb.Health_Check_FullMethodName); call != codes.ResourceExhausted || health != codes.OK {
		t.Errorf("at the limit, a call gets %v and health %v", call, health)
	}
	cancel()
	inUse("gRPC calls", 0)
	if _, err := io.ReadAll(silent); err != nil {
		t.Errorf("a connection that never ends its headers is kept: %v", err)
	}
}
