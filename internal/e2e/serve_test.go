//go:build linux

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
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
