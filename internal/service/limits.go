package service

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// The limits, which docs/service.md states. Lower ones would refuse a busy farm,
// and with higher ones a flood would take the memory and descriptors that health needs.
const (
	maxGRPCConnections = 4096
	maxCalls           = 8192
	maxHTTPConnections = 1024
	maxRequests        = 256
	maxEventStreams    = 256
	maxBodyBytes       = 64 << 10
	maxHeaderBytes     = 64 << 10

	headerTime   = 10 * time.Second
	requestTime  = 30 * time.Second
	responseTime = 2 * time.Minute
	idleTime     = 2 * time.Minute

	// A stop gives drainTime to actions and jobs, and then callTime to calls in flight.
	drainTime = 20 * time.Second
	callTime  = 5 * time.Second
	// fetchTime is the part of drainTime left after the last action, for its client to ask for the outputs.
	fetchTime = time.Second
)

// slots counts things in use, and never makes anyone wait.
type slots struct {
	what  string
	limit int64
	used  atomic.Int64
}

func (s *slots) take() *refusal {
	if s.used.Add(1) > s.limit {
		s.release()
		return busy(s.what, s.limit)
	}
	return nil
}

func (s *slots) release() { s.used.Add(-1) }

// listener closes a connection past its limit at once, where leaving it in the
// kernel's backlog would have the client hang.
type listener struct {
	*net.TCPListener
	slots    *slots
	refusals *sampler
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		no := l.slots.take()
		if no == nil {
			return &connection{conn, sync.OnceFunc(l.slots.release)}, nil
		}
		l.refusals.warn("refused", "connection", no.message)
		conn.Close()
	}
}

type connection struct {
	*net.TCPConn
	release func()
}

func (c *connection) Close() error {
	c.release()
	return c.TCPConn.Close()
}
