package redislog

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/queue"
)

const (
	callLimit    = 10 * time.Second
	maxRedirects = 4
	// ACL is the rules that an account needs, as ACL SETUSER takes them.
	ACL = "~tollgate:* +eval +exists +hget +hset +info +rename +select +time +xadd +xinfo +xrange +xread"
)

var silenceLogging = sync.OnceFunc(logging.Disable)

// server is the node that holds a log. All of a log's keys share one slot, so
// a cluster needs no map of slots: it is enough to follow MOVED.
type server struct {
	options redis.Options

	mu      sync.Mutex
	addr    string
	clients map[string]*redis.Client // nil once closed
}

func newServer(o *redis.Options) *server {
	silenceLogging()
	// These leave HELLO as the whole handshake.
	o.Protocol, o.DisableIdentity = 2, true
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	// One resend covers a stale connection. The caller waits out an outage.
	o.MaxRetries, o.DialerRetries = 1, 1
	o.ContextTimeoutEnabled, o.DialTimeout, o.ReadTimeout = true, openLimit, callLimit
	return &server{options: *o, addr: o.Addr, clients: map[string]*redis.Client{}}
}

func (s *server) client() (*redis.Client, string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clients != nil && s.clients[s.addr] == nil {
		o := s.options
		o.Addr = s.addr
		s.clients[s.addr] = redis.NewClient(&o)
	}
	return s.clients[s.addr], s.addr
}

func (s *server) moveTo(addr string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.addr = addr
}

func (s *server) close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.clients {
		err = errors.Join(err, c.Close())
	}
	s.clients = nil
	return err
}

// call runs a command on the node that holds the log. A nil reply is no error.
func call[T any](ctx context.Context, s *server, limit time.Duration, command func(context.Context, *redis.Client) (T, error)) (T, error) {
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var none T
	for redirects := 0; ctx.Err() == nil; redirects++ {
		c, addr := s.client()
		if c == nil {
			return none, redis.ErrClosed
		}
		value, err := abandon(bounded, func() (T, error) { return command(bounded, c) })
		switch to, moved := redis.IsMovedError(err); {
		case err == nil:
			return value, nil
		case errors.Is(err, redis.Nil):
			return none, nil
		case moved && redirects < maxRedirects:
			s.moveTo(resolve(addr, to))
		case !ended(ctx):
			if err = s.explain(addr, err); errors.Is(err, queue.ErrUnreachable) {
				s.moveTo(s.options.Addr) // After a failover, it knows the new node.
			}
			return none, err
		}
	}
	return none, ctx.Err()
}

// ended allows for a socket's deadline firing just before that of ctx.
func ended(ctx context.Context) bool {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done()
	}
	return ctx.Err() != nil
}

// abandon returns when ctx ends, which go-redis does not notice while it reads.
func abandon[T any](ctx context.Context, run func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = run()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, errors.New("no answer in time")
	}
}

// resolve completes a redirection, in which Redis leaves out the brackets of an
// IPv6 address, and may leave out the host if it is the same.
func resolve(from, to string) string {
	host, _, _ := net.SplitHostPort(from)
	colon := strings.LastIndexByte(to, ':')
	return net.JoinHostPort(cmp.Or(strings.Trim(to[:max(colon, 0)], "[]"), host), to[colon+1:])
}

// explain sorts an error by what the caller can do about it. Replies are matched
// by their text, since some versions wrap the code of one raised in a script.
func (s *server) explain(addr string, err error) error {
	text := err.Error()
	if s.options.Password != "" && strings.Contains(text, "unknown command") {
		text, _, _ = strings.Cut(text, ", with args") // They would include the password.
	}
	has := func(pattern string) bool { return regexp.MustCompile(pattern).MatchString(text) }
	_, replied := errors.AsType[redis.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	switch lost := regexp.MustCompile(`\bLOST (\d+)`).FindStringSubmatch(text); {
	case errors.Is(err, redis.ErrClosed):
		return err
	case lost != nil:
		return fmt.Errorf("%w: record %s is gone from Redis at %s, or has been replaced", queue.ErrLost, lost[1], addr)
	case untrusted:
		return fault.Usagef("cannot trust Redis at %s: %s; use the host name in its certificate, and name its CA with ?ca_file=PATH or SSL_CERT_FILE", addr, text)
	case plain:
		return fault.Usagef("the server at %s does not speak TLS; use its TLS port, or redis://", addr)
	case has(`tls: certificate required`):
		return fault.Usagef("Redis at %s wants a client certificate; set its tls-auth-clients to no or optional, and use an ACL user", addr)
	case has(`WRONGPASS|NOAUTH|AUTH .* without any password`):
		return fault.Usagef("Redis at %s did not accept the credentials; put an enabled user and its password in the URL, as USER:PASSWORD@HOST", addr)
	case has(`NOPERM|ACL failure|user executing the script`):
		return fault.Usagef("Redis at %s denied a command (%s); give the account these rules: %s", addr, text, ACL)
	case has(`DB index|SELECT is not allowed`):
		return fault.Usagef("Redis at %s has no such database (%s); leave the number out of the URL", addr, text)
	case has(`WRONGTYPE`):
		return fmt.Errorf("%w: a key of the log at %s holds another kind of value", queue.ErrLost, addr)
	case has(`\bOOM\b`):
		return fmt.Errorf("the Redis server at %s is out of memory; raise its maxmemory or free some", addr)
	case !replied || has(`\b(LOADING|READONLY|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|ASK|MOVED|BUSY|NOREPLICAS|MISCONF|UNBLOCKED)\b|max number of clients`):
		return fmt.Errorf("%w: Redis at %s: %s", queue.ErrUnreachable, addr, text)
	}
	return fmt.Errorf("the Redis server at %s answered: %s", addr, text)
}
