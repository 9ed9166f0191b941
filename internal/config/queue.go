package config

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tollgate-ci/tollgate/internal/fault"
)

// Queue holds the landing queue's settings. Zero means unset.
type Queue struct {
	ID       string
	Patience time.Duration
	MaxHold  time.Duration
	MaxBatch int
}

var queueKeys = keys[Queue]{
	"id":        func(q *Queue, v value) { q.ID = v.text() },
	"patience":  func(q *Queue, v value) { q.Patience = parsed(v, ParseDuration) },
	"max_hold":  func(q *Queue, v value) { q.MaxHold = parsed(v, ParseDuration) },
	"max_batch": func(q *Queue, v value) { q.MaxBatch = parsed(v, parseCount) },
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, errors.New("is not a whole number; write it like 16")
	} else if n <= 0 {
		return 0, errNotPositive
	}
	return n, nil
}

func checkWhen(text string) error {
	if text != "always" && text != "landing" {
		return errors.New("is not a time to run; write always or landing")
	}
	return nil
}

func readSetup(v value) *string {
	if on, isBool := v.asBool(); isBool && !on {
		return new("")
	}
	return new(v.checked(checkCommand))
}

// Fleet holds the settings that parties have agreed in the landing log.
type Fleet struct {
	Queue Queue
	Host  Host
}

var fleetKeys = map[string]func(f *Fleet, text string) (err error){
	"queue.patience":       func(f *Fleet, text string) (err error) { f.Queue.Patience, err = ParseDuration(text); return },
	"queue.max_hold":       func(f *Fleet, text string) (err error) { f.Queue.MaxHold, err = ParseDuration(text); return },
	"queue.max_batch":      func(f *Fleet, text string) (err error) { f.Queue.MaxBatch, err = parseCount(text); return },
	"admission.max_cpu":    func(f *Fleet, text string) (err error) { f.Host.MaxCPU, err = ParseCores(text); return },
	"admission.max_memory": func(f *Fleet, text string) (err error) { f.Host.MaxMemory, err = ParseSize(text); return },
	"admission.max_wait":   func(f *Fleet, text string) (err error) { f.Host.MaxWait, err = ParseDuration(text); return },
}

// CheckSetting refuses a setting of Tollgate's own that would have no effect. An
// empty value unsets one.
func CheckSetting(key, text string) error {
	if set := fleetKeys[key]; set != nil && text != "" {
		if err := set(&Fleet{}, text); err != nil {
			return fault.Usagef("%s: %q %w", key, text, err)
		}
	} else if set == nil && (strings.HasPrefix(key, "queue.") || strings.HasPrefix(key, "admission.")) {
		return fault.Usagef("there is no setting %q; the nearest is %s", key, Nearest(key, slices.Sorted(maps.Keys(fleetKeys))))
	}
	return nil
}

// ParseFleet reads the agreed settings that it knows. One that is ill-formed stays unset.
func ParseFleet(agreed map[string]string) (f Fleet) {
	for key, set := range fleetKeys {
		if text := agreed[key]; text != "" {
			_ = set(&f, text)
		}
	}
	return f
}

// FleetFile is where a repository keeps the settings last seen in its landing log,
// so that a run need not ask the log.
func FleetFile(commonDir string) string { return filepath.Join(commonDir, "tollgate", "fleet.json") }

// LoadFleet reads that file, if there is one.
func LoadFleet(commonDir string) Fleet {
	var agreed map[string]string
	data, _ := os.ReadFile(FleetFile(commonDir))
	_ = json.Unmarshal(data, &agreed) // The next party to read the log writes it again.
	return ParseFleet(agreed)
}

// Lower brings the host's limits down to the fleet's.
func (h *Host) Lower(f Fleet) {
	h.MaxCPU, h.MaxMemory, h.MaxWait = lower(h.MaxCPU, f.Host.MaxCPU), lower(h.MaxMemory, f.Host.MaxMemory), lower(h.MaxWait, f.Host.MaxWait)
}

func lower[T float64 | uint64 | time.Duration](a, b T) T {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}
