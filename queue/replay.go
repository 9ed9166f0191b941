package queue

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"
)

// Replay folds a log given as JSON lines, and writes a line of state after each record.
func Replay(log io.Reader, out io.Writer) error {
	in, w, s := bufio.NewReaderSize(log, 64<<10), bufio.NewWriterSize(out, 64<<10), NewState("")
	quoted := quoter{}
	for {
		line, err := in.ReadString('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if line == "" {
			return w.Flush()
		}
		if s.Seq == 0 {
			line = strings.TrimPrefix(line, "\ufeff")
		}
		verdict, why := s.Apply(line)
		if _, err := w.Write(s.appendLine(w.AvailableBuffer(), verdict, why, quoted)); err != nil {
			return err
		}
		if in.Buffered() == 0 {
			w.Flush() // A reader may be following a pipe. A failure shows at the next write.
		}
	}
}

// quoter remembers the JSON form of the few strings that recur.
type quoter map[string][]byte

func (q quoter) append(b []byte, text string) []byte {
	quoted, ok := q[text]
	if !ok {
		if len(q) > 4096 {
			clear(q)
		}
		quoted, _ = json.Marshal(text) // A string always encodes.
		q[strings.Clone(text)] = quoted
	}
	return append(b, quoted...)
}

// appendLine writes JSON by hand, because encoding/json would cost more than the fold.
func (s *State) appendLine(b []byte, verdict Verdict, why string, q quoter) []byte {
	number := func(before string, n int64) { b = strconv.AppendInt(append(b, before...), n, 10) }
	number(`{"seq":`, int64(s.Seq))
	b = append(append(b, `,"verdict":"`...), verdict...)
	number(`","epoch":`, int64(s.Epoch))
	number(`,"span":`, s.Span)
	b = append(strconv.AppendBool(append(b, `,"frozen":`...), s.Frozen), `,"custodian":`...)
	if s.Custodian == nil {
		b = append(b, "null"...)
	} else {
		b = q.append(b, s.Custodian.Party)
	}
	if w := s.Window; w == nil {
		b = append(b, `,"window":null`...)
	} else {
		number(`,"window":{"id":`, int64(w.ID))
		b = q.append(append(b, `,"grantee":`...), w.Grantee)
		number(`,"signal":`, int64(w.Signal))
		number(`,"expiry":`, int64(w.Expiry))
		b = append(b, '}')
	}
	b = append(b, `,"queue":[`...)
	for i, e := range s.Entries {
		number(","[:min(i, 1)], int64(e.Signal))
	}
	if front := s.Front(); front == nil {
		b = append(b, `],"front":null`...)
	} else {
		number(`],"front":`, int64(front.Signal))
	}
	if why != "" {
		b = q.append(append(b, `,"reason":`...), why)
	}
	return append(b, "}\n"...)
}
