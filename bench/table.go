package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v3/cpu"
	"github.com/shirou/gopsutil/v3/mem"
)

// table is a Markdown table, whose first row is its heading.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

func (t table) String() string {
	var text strings.Builder
	for i, row := range t {
		for _, cell := range row {
			text.WriteString("| " + strings.ReplaceAll(cell, "|", `\|`) + " ")
		}
		text.WriteString("|\n")
		if i == 0 {
			text.WriteString(strings.Repeat("| --- ", len(row)) + "|\n")
		}
	}
	return text.String()
}

// met words the outcome of a comparison with a target.
func met(ok bool) string {
	if ok {
		return "met"
	}
	return "MISSED"
}

// ratioCells returns three cells: the ratio, its limit, and whether it is met.
func ratioCells(ours, theirs time.Duration, limit float64) []string {
	ratio := ours.Seconds() / theirs.Seconds()
	return []string{fmt.Sprintf("%.3f", ratio), fmt.Sprintf("≤ %g", limit), met(ratio <= limit)}
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.3f s", d.Seconds()) }

// each returns one figure of every sample.
func each[S, F any](samples []S, figure func(S) F) (figures []F) {
	for _, s := range samples {
		figures = append(figures, figure(s))
	}
	return figures
}

func median[T ~int | ~int64 | ~uint64 | ~float64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// span gives the least and the greatest value, or one where they read the same.
func span[T cmp.Ordered](format string, values []T) string {
	return strings.Join(slices.Compact([]string{fmt.Sprintf(format, slices.Min(values)), fmt.Sprintf(format, slices.Max(values))}), "–")
}

// hardware describes this machine, and the go command as p finds it.
func hardware(ctx context.Context, p place) string {
	model, memory := "unknown processor", "unknown"
	if cpus, err := cpu.InfoWithContext(ctx); err == nil && len(cpus) > 0 {
		model = cmp.Or(cpus[0].ModelName, model)
	}
	if m, err := mem.VirtualMemoryWithContext(ctx); err == nil {
		memory = fmt.Sprintf("%.1f GiB of", float64(m.Total)/(1<<30))
	}
	version, _ := p.output(ctx, "go", "env", "GOVERSION")
	return fmt.Sprintf("%s, %d CPUs, %s memory, %s/%s, %s.", model, runtime.NumCPU(), memory, runtime.GOOS, runtime.GOARCH, cmp.Or(version, "no Go"))
}
