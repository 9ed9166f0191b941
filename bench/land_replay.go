package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tollgate-ci/tollgate/queue"
)

var (
	// numberedField matches a field whose value is a number, a change's name, or a list of them.
	numberedField = regexp.MustCompile(`"(\w+)":\[?((?:(?:\d+|"change-\d+"),?)+)`)
	digits        = regexp.MustCompile(`\d+`)
)

// pattern is a real log, cut at each number that must advance for it to follow itself.
type pattern struct {
	pieces []piece
	rest   string
	// records and applied count one round.
	records, applied int
}

type piece struct {
	before       string
	number, step int64
}

func newPattern(log string) (p pattern) {
	s, began := queue.NewState(""), int64(0)
	for line := range strings.Lines(log) {
		if verdict, _ := s.Apply(line); verdict == queue.Applied {
			p.applied++
		}
		if p.records++; p.records == 1 {
			began = s.At
		}
	}
	records, epochs := int64(s.Seq), int64(s.Epoch-queue.NewState("").Epoch)
	steps := map[string]int64{
		"at": s.At - began + 1, "epoch": epochs, "expiry": epochs, "unit": fleetSize, "units": fleetSize,
		"seq": records, "signal": records, "signals": records, "window": records, "replaces": records, "pushing": records,
	}
	cut := 0
	for _, field := range numberedField.FindAllStringSubmatchIndex(log, -1) {
		step, value := steps[log[field[2]:field[3]]], field[4]
		for _, at := range digits.FindAllStringIndex(log[value:field[5]], -1) {
			if number, err := strconv.ParseInt(log[value+at[0]:value+at[1]], 10, 64); err == nil && step != 0 {
				p.pieces = append(p.pieces, piece{log[cut : value+at[0]], number, step})
				cut = value + at[1]
			}
		}
	}
	p.rest = log[cut:]
	return p
}

func (p pattern) write(path string, rounds int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	var text []byte
	for round := int64(0); round < int64(rounds) && err == nil; round++ {
		text = text[:0]
		for _, piece := range p.pieces {
			text = strconv.AppendInt(append(text, piece.before...), piece.number+round*piece.step, 10)
		}
		_, err = file.Write(append(text, p.rest...))
	}
	return errors.Join(err, file.Close())
}

// replay times tollgate queue replay on the fleet's log, repeated to at least so many records.
func (f *fleet) replay(ctx context.Context, atLeast int) (records int, wall time.Duration, err error) {
	log, err := f.clone.output(ctx, f.binary, "queue", "log")
	if err != nil {
		return 0, 0, err
	}
	p := newPattern(log + "\n")
	if p.applied == 0 {
		return 0, 0, fmt.Errorf("no record of the real log applies:\n%s", log)
	}
	rounds := (atLeast + p.records - 1) / p.records
	// Every fleet uses the same two files, which are large.
	input, states := f.lab.path("replay.jsonl"), f.lab.path("states.jsonl")
	if err := errors.Join(p.write(input, rounds), os.RemoveAll(states)); err != nil {
		return 0, 0, err
	}
	if wall, err = timed(ctx, f.clone, "sh", "-c", `exec "$0" queue replay "$1" > "$2"`, f.binary, input, states); err != nil {
		return 0, 0, err
	}
	// A refused record costs less than one that applies, and would flatter the rate.
	records, applied, err := countStates(states)
	if err == nil && (records != rounds*p.records || applied != rounds*p.applied) {
		err = fmt.Errorf("the replay applied %d of %d records, where %d of %d were due; -keep leaves %s to look at", applied, records, rounds*p.applied, rounds*p.records, states)
	}
	return records, wall, err
}

func countStates(path string) (records, applied int, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, 0, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for ; lines.Scan(); records++ {
		applied += bytes.Count(lines.Bytes(), []byte(`"verdict":"`+queue.Applied+`"`))
	}
	return records, applied, lines.Err()
}
