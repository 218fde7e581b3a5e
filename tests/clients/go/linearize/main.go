// Command linearize prints Porcupine's verdict on the history of registers in a JSON file.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"math"
	"os"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// A request reads a register, and may then write it. One with no reply has neither Ended nor Found.
type request struct {
	Key          int
	Wrote, Found *uint64
	Sent         int64
	Ended        *int64
}

var registers = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[int][]porcupine.Operation{}
		for _, operation := range history {
			key := operation.Input.(request).Key
			byKey[key] = append(byKey[key], operation)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return uint64(0) },
	Step: func(state, input, _ any) (bool, any) {
		asked := input.(request)
		fits := asked.Found == nil || *asked.Found == state.(uint64)
		if asked.Wrote != nil {
			return fits, *asked.Wrote
		}
		return fits, state
	},
}

func main() {
	text, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var requests []request
	if err := json.Unmarshal(text, &requests); err != nil {
		log.Fatal(err)
	}
	var history []porcupine.Operation
	for _, asked := range requests {
		ended := int64(math.MaxInt64)
		if asked.Ended != nil {
			ended = *asked.Ended
		}
		history = append(history, porcupine.Operation{Input: asked, Call: asked.Sent, Return: ended})
	}
	fmt.Println(porcupine.CheckOperationsTimeout(registers, history, 50*time.Second))
}
