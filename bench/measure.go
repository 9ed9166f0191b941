package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tollgate-ci/tollgate/internal/reexec"
)

// meter runs one command and accounts for its process tree. Its arguments are
// whether to watch memory, then the command. It writes a reading to descriptor 3.
const meter reexec.Helper = "bench-meter"

// cost is what a command took.
type cost struct {
	// CPU is the user and system time of the command and all its descendants.
	CPU time.Duration
	// Wall ends when the command itself does.
	Wall time.Duration
	// PeakMemory is the resident bytes of the command's own process.
	PeakMemory uint64
}

type reading struct {
	cost
	Code int // -1 after a signal
}

// result is a measured command.
type result struct {
	reading
	argv           []string
	stdout, stderr []byte
}

func (r result) failure() error {
	return fmt.Errorf("%s exited with code %d\n%s%s", strings.Join(r.argv, " "), r.Code, r.stdout, r.stderr)
}

// measure runs a command, whatever its exit code. Calls may overlap, since each
// has a meter of its own.
func (p place) measure(ctx context.Context, argv ...string) (result, error) {
	r := result{argv: argv}
	metered, err := meter.Argv(slices.Concat([]string{strconv.FormatBool(p.watchMemory)}, argv)...)
	if err != nil {
		return r, err
	}
	readings, w, err := os.Pipe()
	if err != nil {
		return r, err
	}
	defer readings.Close()
	var stdout, stderr bytes.Buffer
	cmd := p.command(ctx, metered...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = &stdout, &stderr, []*os.File{w}
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	err = cmd.Run()
	w.Close()
	if err != nil {
		return r, fmt.Errorf("measure %s: %w\n%s", strings.Join(argv, " "), err, &stderr)
	}
	r.stdout, r.stderr = stdout.Bytes(), stderr.Bytes()
	err = json.NewDecoder(readings).Decode(&r.reading)
	return r, err
}

// verdict is measure for a command that must pass (0), fail (1) or refuse (3).
func (p place) verdict(ctx context.Context, argv ...string) (result, error) {
	r, err := p.measure(ctx, argv...)
	if err == nil && !slices.Contains([]int{0, 1, 3}, r.Code) {
		err = r.failure()
	}
	return r, err
}
