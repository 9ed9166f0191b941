package client_test

import (
	"fmt"
	"log"

	"github.com/tollgate-ci/tollgate/cas/client"
)

func ExampleDial() {
	c, err := client.Dial("grpc://127.0.0.1:9092/team/main", client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Println(c.Instance())
	// Output: team/main
}
