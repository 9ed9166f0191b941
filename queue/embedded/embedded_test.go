package embedded

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/tollgate-ci/tollgate/queue"
	"github.com/tollgate-ci/tollgate/queue/logtest"
)

const runners, laps = 4, 5

func TestMain(m *testing.M) {
	if path := os.Getenv("EMBEDDED_TEST_PATH"); path != "" {
		turn, err := strconv.Atoi(os.Args[1])
		if err := errors.Join(err, relay(path, queue.Seq(turn))); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
}

// relay appends whenever it is this process's turn, and exits without closing.
func relay(path string, turn queue.Seq) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	l, err := Open(ctx, path, "main")
	for at := (queue.Position{}); err == nil && at.Seq < runners*laps; {
		if at.Seq%runners == turn {
			if _, err := l.Append(ctx, at, "key", fmt.Appendf(nil, `{"turn":%d}`, turn)); err != nil {
				return err
			}
		}
		var records []queue.Stored
		if records, err = l.Read(ctx, at, time.Minute); len(records) > 0 {
			at = records[len(records)-1].Position
		}
	}
	return err
}

func opener(path string) logtest.Opener {
	return func(ctx context.Context, name string) (queue.Log, error) { return Open(ctx, path, name) }
}

func fresh(t *testing.T) *Log {
	return logtest.Open(t, opener(filepath.Join(t.TempDir(), "log.db")), "main").(*Log)
}

func alter(t *testing.T, l *Log, statement string) {
	t.Helper()
	logtest.Want(t, l.db.Write(t.Context(), func(tx *sql.Tx) error {
		_, err := tx.Exec(statement)
		return err
	}), nil)
}

func TestConformance(t *testing.T) {
	logtest.Run(t, opener(filepath.Join(t.TempDir(), "log.db")))
}

func TestProcessesTakeTurns(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log.db")
	var cmds []*exec.Cmd
	for turn := range runners {
		cmd := exec.CommandContext(t.Context(), os.Args[0], strconv.Itoa(turn))
		cmd.Env, cmd.Stderr = append(os.Environ(), "EMBEDDED_TEST_PATH="+path), os.Stderr
		logtest.Want(t, cmd.Start(), nil)
		cmds = append(cmds, cmd)
	}
	for _, cmd := range cmds {
		logtest.Want(t, cmd.Wait(), nil)
	}
	records, err := logtest.Open(t, opener(path), "main").Read(t.Context(), queue.Position{}, 0)
	if err != nil || len(records) != runners*laps {
		t.Fatalf("read %d records: %v", len(records), err)
	}
}

func TestMissingRows(t *testing.T) {
	for _, seq := range []string{"1", "2"} {
		l := fresh(t)
		logtest.Fill(t, l, 3)
		alter(t, l, "DELETE FROM records WHERE seq = "+seq)
		_, err := l.Read(t.Context(), queue.Position{}, 0)
		logtest.Want(t, err, queue.ErrLost)
	}
}

func TestTimeNeverDecreases(t *testing.T) {
	l := fresh(t)
	logtest.Fill(t, l, 1)
	alter(t, l, "UPDATE records SET at = 1 << 50")
	if at := logtest.Fill(t, l, 2)[1].At; at != 1<<50 {
		t.Errorf("stamped %d", at)
	}
}

func TestAppendWithoutARingIsSeen(t *testing.T) {
	l := fresh(t)
	logtest.Want(t, l.bell.file.Truncate(0), nil)
	read := make(chan []queue.Stored)
	go func() {
		records, _ := l.Read(t.Context(), queue.Position{}, time.Minute)
		read <- records
	}()
	time.Sleep(50 * time.Millisecond)
	alter(t, l, "INSERT INTO records VALUES ('main', '', 1, 1, 'hash', 'key', '{}')")
	if records := <-read; len(records) != 1 {
		t.Errorf("read %v", records)
	}
}
