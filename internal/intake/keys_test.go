package intake

import (
	"slices"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/partition"
)

var flags = partition.Selection{Selector: partition.Selector{
	partition.Source: "ads", partition.LogicalDate: "2024-06-01", partition.Run: "2024-06-02T04:00:00.000Z",
}}

func TestAListOfKeysReadsTheSameHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	const one, two = "ads/customer_id=1/query_name=q/logical_date=2024-06-01", "ads/customer_id=22/query_name=q/logical_date=2024-06-01"
	for name, text := range map[string]string{
		"paths":                         one + "\n\n" + two + "/\n",
		"paths in quotes":               `"` + one + "\"\n\"" + two + `"`,
		"an array of paths":             `["` + one + `","` + two + `"]`,
		"a column of paths":             "path\n" + one + "\n" + two,
		"JSON Lines, with numbers":      `{"customer_id":1,"query_name":"q","name":"A"}` + "\n" + `{"customer_id":"22","query_name":"q"}`,
		"a pretty array":                "[\n  {\n    \"customer_id\": 1,\n    \"query_name\": \"q\"\n  },\n  {\"customer_id\": 22, \"query_name\": \"q\"}\n]\n",
		"pretty objects":                "{\n\"customer_id\": 1, \"query_name\": \"q\"\n}\n{\n\"customer_id\": 22, \"query_name\": \"q\"\n}\n",
		"CSV":                           "customer_id,query_name\n1,q\n22,q\n",
		"Excel":                         "\uFEFFsep=;\r\nCustomer ID;Query Name;Note\r\n1;q;\"two\r\nlines\"\r\n;;\r\n22; q ;\r\n",
		"a Mac's line ends":             "customer_id\tquery_name\r1\tq\r22\tq\r",
		"a data frame":                  ",customer_id,query_name,logical_date\n0,1.0,q,2024-06-01 00:00:00\n1,22.0,q,2024/06/01\n",
		"months by name":                "customer_id,query_name,logical_date\n1,q,1 Jun 2024\n22,q,\"June 1, 2024\"\n",
		"psql":                          " customer_id | query_name \n-------------+------------\n           1 | q\n          22 | q\n(2 rows)\n\n",
		"two files that were joined":    "customer_id,query_name\n1,q\ncustomer_id,query_name\n22,q\n",
		"joined, in another order":      "customer_id,query_name\n1,q\nQuery Name,Note,Customer ID\nq,,22\n",
		"a title above the header":      "Keys for tonight\n\ncustomer_id,query_name\n1,q\n22,q\n",
		"a run ID as a database spells": "customer_id,query_name,run_id\n1,q,2024-06-02 04:00:00+00\n22,q,2024-06-02T04:00:00.000Z\n",
	} {
		ids, err := ReadKeys(strings.NewReader(text), flags)
		var got []string
		for _, id := range ids {
			got = append(got, id.Key.Path())
		}
		if err != nil || !slices.Equal(got, []string{one, two}) {
			t.Errorf("%s gives %q, %v", name, got, err)
		}
	}
}

func TestAListThatCouldBeMisreadIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"1,q\n22,q\n":                                                  "line 1: it is no path; a table needs a first line that names its columns",
		"customer_id,query_name\n":                                     "it names no partition",
		"customer_id,query_name\n1,q\n2":                               "line 3: it has 1 cells",
		"customer_id,query_name\n1,q,r":                                "line 2: it has 3 cells",
		"customer_id,query_name\n,q":                                   "line 2: its customer_id is empty",
		"customer_id,query_name,Customer ID\n1,q,2":                    "is there twice",
		"customer_id,query_name,date\n1,q,2024-06-09":                  `the column "date" is unknown; name it logical_date`,
		"customer_id,query_name\n1.23457E+11,q":                        "A spreadsheet may have rewritten it",
		"customer_id,query_name,logical_date\n1,q,6/1/2024":            "A spreadsheet may have rewritten it",
		"customer_id,query_name,logical_date\n1,q,2024-06-01 22:00:00": "is not a real date",
		"customer_id,query_name,source\n1,q,other":                     "contradicts the selecting flags",
		`[{"customer_id":1,"query_name":"q"},`:                         "cut short",
		`{"keys":[{"customer_id":1,"query_name":"q"}]}`:                "it has none of the fields",
		`[{"customer_id":1e3,"query_name":"q"}]`:                       "entry 1: customer_id must be a string, or a whole number",
	} {
		if ids, err := ReadKeys(strings.NewReader(text), flags); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, %v; want %q", text, ids, err, want)
		}
	}
}
