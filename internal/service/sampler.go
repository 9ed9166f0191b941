package service

import (
	"log/slog"
	"strings"
	"sync/atomic"
	"time"
)

// sampler logs what a client can cause at will, at most once a second.
type sampler struct {
	log           *slog.Logger
	second, since atomic.Int64
}

func (s *sampler) warn(message, about, reason string) {
	s.since.Add(1)
	if now := time.Now().Unix(); s.second.Swap(now) != now {
		s.log.Warn(message, "about", about, "reason", reason, "times", s.since.Swap(0))
	}
}

// Write takes net/http's complaints, such as a failed handshake.
func (s *sampler) Write(line []byte) (int, error) {
	s.warn("failed", "http", strings.TrimSpace(string(line)))
	return len(line), nil
}
