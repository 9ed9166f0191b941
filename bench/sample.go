package main

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// sample is the cost of one check of a checkout, and what became of its units
// (or, for the go command, of its tested packages).
type sample struct {
	cost
	executed, reused, failed int
	// code is the greatest exit code.
	code int
}

// run measures tollgate run.
func (l *lab) run(ctx context.Context, p place, args ...string) (sample, error) {
	r, report, err := l.gate(ctx, p, append([]string{"run"}, args...)...)
	if err != nil {
		return sample{}, err
	}
	return sample{r.cost, report.Summary.Executed, report.Summary.Reused, report.Summary.Failed, r.Code}, nil
}

// samples are the rounds of one measurement.
type samples []sample

func (all samples) cpu() time.Duration {
	return median(each(all, func(s sample) time.Duration { return s.CPU }))
}

func (all samples) wall() time.Duration {
	return median(each(all, func(s sample) time.Duration { return s.Wall }))
}

// counts gives "executed / reused / failed", and any exit code but 0.
func (all samples) counts() string {
	text := strings.Join([]string{
		span("%d", each(all, func(s sample) int { return s.executed })),
		span("%d", each(all, func(s sample) int { return s.reused })),
		span("%d", each(all, func(s sample) int { return s.failed })),
	}, " / ")
	if codes := span("%d", each(all, func(s sample) int { return s.code })); codes != "0" {
		text += fmt.Sprintf(" (exit %s)", codes)
	}
	return text
}
