package ledger_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/tollgate-ci/tollgate/ledger"
)

func Example() {
	dir, err := os.MkdirTemp("", "ledger")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	l, err := ledger.Open(filepath.Join(dir, "ledger.db"))
	if err != nil {
		log.Fatal(err)
	}
	defer l.Close()

	ctx := context.Background()
	attempt := ledger.Row{
		Kind:    ledger.KindStart,
		Origin:  ledger.Origin{Run: ledger.NewID(), Stage: ledger.StagePrep, WorkUnit: "fix-lexer"},
		Attempt: ledger.NewID(), Gate: "test", Unit: "internal/lex",
	}
	if err := l.Append(ctx, attempt); err != nil {
		log.Fatal(err)
	}
	// The unit runs here. Should this process die, Recover closes the attempt as crashed.
	attempt.Kind, attempt.Outcome = ledger.KindFinish, ledger.Pass
	if err := l.Append(ctx, attempt); err != nil {
		log.Fatal(err)
	}

	for row, err := range l.Rows(ctx, ledger.Filter{WorkUnit: "fix-lexer", Last: 1}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(row.Seq, row.Gate, row.Unit, row.Outcome)
	}
	verified, err := l.Verify(ctx, ledger.VerifyOptions{})
	fmt.Println(verified.Rows, err)
	// Output:
	// 2 test internal/lex pass
	// 2 <nil>
}
