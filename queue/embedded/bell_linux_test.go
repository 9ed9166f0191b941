package embedded

import (
	"testing"
	"time"

	"github.com/tollgate-ci/tollgate/queue/logtest"
)

func TestAnAppendWakesASleeper(t *testing.T) {
	reader := fresh(t)
	writer := logtest.Open(t, opener(reader.db.Path()), "main")
	tone, woke := reader.bell.tone(), make(chan bool, 1)
	go func() { woke <- reader.bell.sleep(tone, time.Hour) }()
	select {
	case <-woke:
		t.Fatal("it did not sleep")
	case <-time.After(50 * time.Millisecond):
	}
	logtest.Fill(t, writer, 1)
	select {
	case ok := <-woke:
		if !ok {
			t.Error("the futex failed")
		}
	case <-time.After(time.Minute):
		t.Fatal("it was not woken")
	}
}
