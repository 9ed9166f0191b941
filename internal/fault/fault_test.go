package fault_test

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/tollgate-ci/tollgate/internal/fault"
)

func TestClassAndCauseSurviveWrapping(t *testing.T) {
	for want, errorf := range map[fault.Class]func(string, ...any) error{
		fault.Usage: fault.Usagef, fault.Refused: fault.Refusedf, fault.Expired: fault.Expiredf,
	} {
		err := fmt.Errorf("plan: %w", errorf("%w; create it", fs.ErrNotExist))
		if got, ok := fault.ClassOf(err); !ok || got != want {
			t.Errorf("class = %v, %v; want %v", got, ok, want)
		}
		if !errors.Is(err, fs.ErrNotExist) || err.Error() != "plan: file does not exist; create it" {
			t.Errorf("cause or message lost: %v", err)
		}
	}
}

func TestOutermostClassWins(t *testing.T) {
	if got, _ := fault.ClassOf(fault.Refusedf("%w", fault.Usagef("inner"))); got != fault.Refused {
		t.Errorf("class = %v, want Refused", got)
	}
}

func TestOtherErrorsHaveNoClass(t *testing.T) {
	for _, err := range []error{nil, fs.ErrClosed} {
		if _, ok := fault.ClassOf(err); ok {
			t.Errorf("%v has a class", err)
		}
	}
}
