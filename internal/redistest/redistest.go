// Package redistest runs a real redis-server on loopback, for tests and benchmarks.
package redistest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// Port stands for the server's port in an argument, as in "--tls-port", Port.
const Port = "{port}"

// Durable returns the arguments with which acknowledged writes survive Kill.
func Durable() []string { return []string{"--appendonly", "yes", "--appendfsync", "always"} }

// Server is a redis-server. Unless its arguments say otherwise, it persists nothing.
type Server struct {
	// Addr is its host and port, and URL is redis://Addr.
	Addr, URL string
	// Dir holds its data and its output, in redis.log.
	Dir string

	args   []string
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs a server until the test ends.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	s, err := StartIn(t.TempDir(), args...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Kill)
	return s
}

// StartIn runs a server in dir, which must exist. The caller must Kill it.
func StartIn(dir string, args ...string) (*Server, error) {
	for tries := 1; ; tries++ {
		addr, err := FreeAddr()
		if err != nil {
			return nil, err
		}
		s := &Server{Addr: addr, URL: "redis://" + addr, Dir: dir, args: args}
		// Another process may take the port first.
		if err = s.Restart(); err == nil {
			return s, nil
		} else if tries == 5 || !strings.Contains(err.Error(), "already in use") {
			return nil, err
		}
	}
}

// FreeAddr returns a loopback address on which nothing listens just now.
func FreeAddr() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// Kill ends the server as a crash would, and waits until it has gone.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		<-s.exited
		s.cmd = nil
	}
}

// Restart kills the server if it is running, starts it on the same port and
// directory, and returns once it has loaded its data.
func (s *Server) Restart() error {
	s.Kill()
	host, port, _ := net.SplitHostPort(s.Addr)
	args := slices.Concat([]string{"--bind", host, "--port", Port, "--save", ""}, s.args)
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], Port, port)
	}
	log, err := os.Create(filepath.Join(s.Dir, "redis.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := exec.Command("redis-server", args...), make(chan struct{})
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.Dir, log, log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("%w; scripts/test-tools.sh installs it", err)
	}
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	// Its output shows that this very process is ready, whatever it asks of clients.
	for limit := time.After(time.Minute); ; {
		select {
		case <-time.After(2 * time.Millisecond):
			if out, _ := os.ReadFile(log.Name()); strings.Contains(string(out), "Ready to accept connections") {
				return nil
			}
			continue
		case <-exited:
		case <-limit:
		}
		s.Kill()
		out, err := os.ReadFile(log.Name())
		return errors.Join(fmt.Errorf("redis-server did not start:\n%s", out), err)
	}
}
