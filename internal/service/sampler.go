package service

import (
	"log/slog"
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
