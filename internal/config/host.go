package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/fault"
)

// Host holds the settings that belong to a user on a machine, and not to a repository.
type Host struct {
	CacheDir   string   // absolute; safe to delete
	ConfigDir  string   // absolute; holds the keys
	Trust      []string // public keys whose evidence is accepted beside the host's own
	CacheLimit uint64   // in bytes; zero leaves it to the store
}

var hostKeys = keys[Host]{
	"trust":       func(h *Host, v value) { h.Trust = splitKeys(strings.Join(v.list(), ",")) },
	"cache_limit": func(h *Host, v value) { h.CacheLimit = parsed(v, ParseSize) },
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
	if limit := strings.TrimSpace(getenv("TOLLGATE_CACHE_LIMIT")); limit != "" {
		if h.CacheLimit, err = ParseSize(limit); err != nil {
			return Host{}, fault.Usagef("TOLLGATE_CACHE_LIMIT: %q %w", limit, err)
		}
	}
	return h, nil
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
