package oracle_test

import (
	"fmt"
	"strings"

	"github.com/tollgate-ci/tollgate/oracle"
)

func Example() {
	lexer := &oracle.Node{Name: "lexer", Files: []string{"lexer/lex.go"}}
	parser := &oracle.Node{Name: "parser", Files: []string{"parser/parse.go"}, Deps: []*oracle.Node{lexer}}
	docs := &oracle.Node{Name: "docs", Files: []string{"docs/gen.go"}}

	reach := oracle.NewReach([]string{"lexer/lex.go"}, nil)
	fmt.Println(strings.Join(reach.Chain(parser), " -> "))
	fmt.Println(reach.Chain(docs) != nil)
	// Output:
	// lexer/lex.go -> lexer -> parser
	// false
}
