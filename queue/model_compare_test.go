package queue_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tollgate-ci/tollgate/queue"
)

// fixedFields is the part of a line of replay that the protocol defines.
type fixedFields struct {
	Seq, Epoch, Span, Front int64
	Verdict, Custodian      string
	Frozen                  bool
	Window                  modelWindow
	Queue                   []int64
}

func (m *model) fixed(line string) fixedFields {
	verdict := m.step([]byte(line))
	return fixedFields{m.seq, m.epoch, m.span, m.front(), verdict, m.custodian, m.frozen, m.window, m.order()}
}

func checkReplay(t *testing.T, lines []string, want []fixedFields) {
	t.Helper()
	var out bytes.Buffer
	if err := queue.Replay(strings.NewReader(strings.Join(lines, "\n")+"\n"), &out); err != nil {
		t.Fatal(err)
	}
	dec := json.NewDecoder(&out)
	for i := range want {
		var got fixedFields
		if err := dec.Decode(&got); err != nil || !reflect.DeepEqual(got, want[i]) {
			t.Fatalf("%.600q: %v\n fold: %+v\nmodel: %+v", lines[i], err, got, want[i])
		}
	}
	if dec.More() {
		t.Fatal("replay wrote more lines than the log has")
	}
}

func sameIDs[A, B any](a map[queue.Seq]A, b map[int64]B) bool {
	return slices.EqualFunc(slices.Sorted(maps.Keys(a)), slices.Sorted(maps.Keys(b)), func(x queue.Seq, y int64) bool { return int64(x) == y })
}

// sameWithin compares what a line of replay does not show.
func sameWithin(s *queue.State, m *model) bool {
	return maps.Equal(s.Settings, m.settings) && slices.Equal(s.Roster(), m.holders()) && s.Owner == m.owner &&
		sameIDs(s.Proposals, m.proposals) && sameIDs(s.Waivers, m.waivers) && len(s.Units) == len(m.units) &&
		!slices.ContainsFunc(s.Entries, func(e *queue.Entry) bool {
			other := m.entries[int64(e.Signal)]
			return other == nil || e.Expired != other.expired || e.Returned != other.returned || s.Landable(e) != m.landable(other.id)
		})
}

func TestFoldAgreesWithThePlainModel(t *testing.T) {
	t.Parallel()
	reached := map[string]bool{}
	for seed := range uint64(200) {
		m, s := newModel(), queue.NewState("")
		w := newLogWriter(seed, m)
		var lines []string
		var want []fixedFields
		for range 250 {
			line, window := w.line(), m.window
			fixed := m.fixed(line)
			lines, want = append(lines, line), append(want, fixed)
			if verdict, why := s.Apply(line); string(verdict) != fixed.Verdict || !sameWithin(s, m) {
				t.Fatalf("seed %d, record %d: the fold has %s (%s), the model %s: %.600q", seed, m.seq, verdict, why, fixed.Verdict, line)
			}
			if w.IntN(25) == 0 { // These logs reach corners that the snapshot test's few do not.
				if err := json.Unmarshal(snapshotOf(t, s), s); err != nil {
					t.Fatal(err)
				}
			}
			o := decodeObject([]byte(line))
			reached[o.text("type")+" "+fixed.Verdict] = true
			for _, key := range []string{"reason", "action", "scope"} {
				reached[o.text("type")+" "+o.text(key)+" "+fixed.Verdict] = true
			}
			if e := m.entries[window.Signal]; e != nil && e.expired {
				reached["expiry"] = true
			}
		}
		checkReplay(t, lines, want)
	}
	for _, outcome := range possibleOutcomes() {
		if !reached[outcome] {
			t.Errorf("no log reached %q", outcome)
		}
	}
}

func possibleOutcomes() []string {
	all := []string{"expiry"}
	for _, kind := range everyType {
		all = append(all, kind+" malformed", kind+" applied")
		if kind != "declare" && kind != "nudge" {
			all = append(all, kind+" invalid")
		}
		if !slices.Contains(strings.Fields("charter declare heartbeat withdraw nudge"), kind) {
			all = append(all, kind+" unanchored")
		}
	}
	for kind, variants := range map[string][]string{"retire": retirements,
		"propose": strings.Fields("freeze unfreeze span front setting"), "authorize": strings.Fields("waiver override proposal")} {
		for _, variant := range variants {
			all = append(all, kind+" "+variant+" applied", kind+" "+variant+" invalid")
		}
	}
	return all
}

func snapshotOf(t *testing.T, s *queue.State) []byte {
	t.Helper()
	data, err := json.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestAStateRestoredAtAnyPointContinuesIdentically(t *testing.T) {
	t.Parallel()
	for seed := range uint64(12) {
		m, kept, restored := newModel(), queue.NewState("log"), queue.NewState("log")
		w := newLogWriter(seed, m)
		for range 200 {
			line := w.line()
			m.step([]byte(line))
			want, _ := kept.Apply(line)
			got, _ := restored.Apply(line)
			data := snapshotOf(t, restored)
			if got != want || !bytes.Equal(data, snapshotOf(t, kept)) {
				t.Fatalf("seed %d, record %d: %s, want %s\n%s\n%s", seed, m.seq, got, want, data, snapshotOf(t, kept))
			}
			restored = new(queue.State)
			if err := json.Unmarshal(data, restored); err != nil || !sameWithin(restored, m) || restored.Halted() != kept.Halted() {
				t.Fatalf("seed %d, record %d is not restored: %v", seed, m.seq, err)
			}
		}
	}
}

func FuzzFold(f *testing.F) {
	for seed := range uint64(8) {
		m := newModel()
		w := newLogWriter(seed, m)
		var lines []string
		for range 30 {
			lines = append(lines, w.line())
			m.step([]byte(lines[len(lines)-1]))
		}
		f.Add(strings.Join(lines, "\n"))
	}
	for _, odd := range oddValues {
		f.Add(`{"at":0,"type":"claim","party":` + odd + `,"epoch":0}` + "\n" + `{"at":` + odd + `,"type":"nudge","party":"a","epoch":0}` +
			"\n" + `{"at":0,"type":"nudge","party":"a","epoch":0,"other":` + odd + `}`)
	}
	f.Fuzz(func(t *testing.T, log string) {
		// The model knows of no signatures and no byte order mark.
		log = strings.TrimLeft(strings.ReplaceAll(log, "owner_key", "other_key"), "\ufeff")
		m, lines := newModel(), strings.Split(log, "\n")
		var want []fixedFields
		for _, line := range lines {
			want = append(want, m.fixed(line))
		}
		checkReplay(t, lines, want)
	})
}
