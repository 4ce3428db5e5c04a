package webui

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sinkworker/sinkworker/internal/partition"
)

func TestALargeGridIsCutIntoPagesAndBeginsWithItsTrouble(t *testing.T) {
	var cells []cell
	for i := range 60 * 50 {
		cells = append(cells, cell{Key: partition.Key{CustomerID: fmt.Sprint(i / 50), QueryName: fmt.Sprintf("query_%02d", i%50)}, Look: finalized})
	}
	troubled := &cells[len(cells)-1]
	troubled.Look = missing

	g := layOut(slices.Values(cells), span{number: 1, size: mostCustomers})
	if corner := g.Lines.Items[0].Cells[0]; *corner != *troubled {
		t.Errorf("the grid begins with %+v", corner)
	}
	if len(g.Lines.Items) != 25 || len(g.Queries) != 40 || g.MoreQueries != 10 {
		t.Errorf("the page has %d customers and %d queries, and leaves out %d", len(g.Lines.Items), len(g.Queries), g.MoreQueries)
	}
	if last := layOut(slices.Values(cells), span{number: 3, size: mostCustomers}).Lines; last.First != 51 || last.Last != 60 || last.Items[9].ID != "58" {
		t.Errorf("the last page has the customers %d to %d", last.First, last.Last)
	}
}
