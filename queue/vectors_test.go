package queue

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// vector is a log with the state expected after each record.
type vector struct {
	Name   string
	Log    []json.RawMessage
	Expect []replayed
}

// replayed holds the fixed fields of a line of replay.
type replayed struct {
	Seq, Epoch, Span int64
	Verdict          Verdict
	Frozen           bool
	Custodian        *string
	Window           *struct {
		ID, Signal, Expiry int64
		Grantee            string
	}
	Queue []int64
	Front *int64
}

func decodeLines[T any](t testing.TB, data []byte) (all []T) {
	t.Helper()
	for line := range bytes.Lines(data) {
		var one T
		if err := json.Unmarshal(line, &one); err != nil {
			t.Fatalf("%v: %s", err, line)
		}
		all = append(all, one)
	}
	return all
}

func readVectors(t testing.TB) []vector {
	t.Helper()
	data, err := os.ReadFile("testdata/vectors.jsonl")
	if err != nil || len(data) == 0 {
		t.Fatal("no vectors:", err)
	}
	return decodeLines[vector](t, data)
}

func TestReplayAgreesWithTheVectors(t *testing.T) {
	for _, v := range readVectors(t) {
		var log strings.Builder
		for _, record := range v.Log {
			log.WriteString(string(record) + "\n")
		}
		var out bytes.Buffer
		if err := Replay(strings.NewReader(log.String()), &out); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(v.Expect, decodeLines[replayed](t, out.Bytes())); diff != "" {
			t.Errorf("%s:\n%s", v.Name, diff)
		}
	}
}
