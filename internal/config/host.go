package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tollgate-ci/tollgate/internal/fault"
)

// Host holds the settings that belong to a user on a machine, and not to a repository.
type Host struct {
	CacheDir   string   // absolute; safe to delete
	ConfigDir  string   // absolute; holds the keys
	Trust      []string // public keys whose evidence is accepted beside the host's own
	CacheLimit uint64   // in bytes; zero leaves it to the store
	// Caps on the measured capacity, and the bound on a wait for it. Zero is unset.
	MaxCPU    float64
	MaxMemory uint64
	MaxWait   time.Duration
	// Queue is the URL of the landing log, or "" for the embedded one.
	Queue string
	// Party names who is acting, or is "" for the default.
	Party string
}

var hostKeys = keys[Host]{
	"trust":       func(h *Host, v value) { h.Trust = splitKeys(strings.Join(v.list(), ",")) },
	"cache_limit": func(h *Host, v value) { h.CacheLimit = parsed(v, ParseSize) },
	"max_cpu":     func(h *Host, v value) { h.MaxCPU = parsed(v, ParseCores) },
	"max_memory":  func(h *Host, v value) { h.MaxMemory = parsed(v, ParseSize) },
	"queue":       func(h *Host, v value) { h.Queue = v.text() },
	"party":       func(h *Host, v value) { h.Party = v.text() },
	"max_wait":    func(h *Host, v value) { h.MaxWait = parsed(v, ParseDuration) },
}

// LoadHost reads the host's config.yaml, and lays the TOLLGATE_ variables from getenv over it.
// It creates nothing.
func LoadHost(getenv func(string) string) (Host, error) {
	var h Host
	var err error
	if h.CacheDir, h.ConfigDir, err = hostDirs(getenv("TOLLGATE_HOME")); err != nil {
		return Host{}, fault.Usagef("no place for the cache and keys: %w; set TOLLGATE_HOME to a directory", err)
	}
	file := filepath.Join(h.ConfigDir, "config.yaml")
	data, err := readFile(file, file)
	if err == nil {
		err = decode(file, data, hostKeys, &h)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Host{}, err
	}
	if trust := getenv("TOLLGATE_TRUST"); trust != "" {
		h.Trust = splitKeys(trust)
	}
	h.Queue, h.Party = cmp.Or(strings.TrimSpace(getenv("TOLLGATE_QUEUE")), h.Queue), cmp.Or(getenv("TOLLGATE_PARTY"), h.Party)
	return h, cmp.Or(
		override(getenv, "TOLLGATE_CACHE_LIMIT", ParseSize, &h.CacheLimit),
		override(getenv, "TOLLGATE_MAX_CPU", ParseCores, &h.MaxCPU),
		override(getenv, "TOLLGATE_MAX_MEMORY", ParseSize, &h.MaxMemory),
		override(getenv, "TOLLGATE_MAX_WAIT", ParseDuration, &h.MaxWait))
}

// override replaces a setting with a variable's value, if it has one.
func override[T any](getenv func(string) string, name string, parse func(string) (T, error), into *T) (err error) {
	if text := strings.TrimSpace(getenv(name)); text != "" {
		if *into, err = parse(text); err != nil {
			return fault.Usagef("%s: %q %w", name, text, err)
		}
	}
	return nil
}

func hostDirs(home string) (cache, config string, err error) {
	if home == "" {
		cache, cacheErr := os.UserCacheDir()
		config, configErr := os.UserConfigDir()
		return filepath.Join(cache, "tollgate"), filepath.Join(config, "tollgate"), cmp.Or(cacheErr, configErr)
	}
	if info, err := os.Stat(home); err == nil && !info.IsDir() {
		return "", "", fmt.Errorf("%s is a file", home)
	}
	home, err = filepath.Abs(home)
	return filepath.Join(home, "cache"), home, err
}

func splitKeys(text string) []string {
	var list []string
	for _, key := range splitAny(text, ",\n") {
		if key = strings.TrimSpace(key); key != "" {
			list = append(list, key)
		}
	}
	return list
}
