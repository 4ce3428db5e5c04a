package intake

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file reads a list of keys that is a table, as spreadsheets and databases save one.

const separators = ",;\t|"

// plain makes "Customer ID", "customerId" and "customer_id" alike.
func plain(name string) string {
	return strings.Map(func(r rune) rune {
		if r = unicode.ToLower(r); 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, name)
}

// pathColumn stands beside the dimensions for a column of whole paths.
const pathColumn = partition.Run + 1

func columnOf(name string) (partition.Dimension, bool) {
	i := slices.Index([]string{"source", "customerid", "queryname", "logicaldate", "runid", "path"}, plain(name))
	return partition.Dimension(i), i >= 0
}

// separatorOf reports whether a line begins a table: it is a header, or Excel's note of the separator.
func separatorOf(line string) (rune, bool) {
	if named, ok := strings.CutPrefix(strings.Trim(line, `"`), "sep="); ok && len(named) == 1 {
		return rune(named[0]), true
	}
	for _, separator := range separators {
		cells := strings.Split(line, string(separator))
		isWhole := len(cells) > 1 || !strings.ContainsAny(line, separators)
		if isWhole && !strings.HasPrefix(line, "{") && slices.ContainsFunc(cells, func(cell string) bool { _, ok := columnOf(cell); return ok }) {
			return separator, true
		}
	}
	return 0, false
}

// decoration is a line that holds no key: an empty row, Excel's note, or psql's rule and count.
var decoration = regexp.MustCompile(`^(|sep=.?|-[-+]+|\(\d+ rows?\))$`)

func eachRecord(text io.Reader, separator rune, use func(partition.Parts) error) error {
	records := csv.NewReader(text)
	records.Comma, records.FieldsPerRecord, records.ReuseRecord, records.TrimLeadingSpace = separator, -1, true, separator != '\t'
	var head *header
	for {
		cells, err := records.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(strings.TrimPrefix(cell, byteOrderMark))
		}
		var parts partition.Parts
		switch {
		case !slices.ContainsFunc(cells[1:], isFilled) && decoration.MatchString(cells[0]):
		case head == nil && isTitle(cells):
		case head == nil, head.isFollowedBy(cells):
			head, err = parseHeader(cells)
		default:
			if parts, err = head.partsOf(cells); err == nil {
				err = use(parts)
			}
		}
		if err != nil {
			line, _ := records.FieldPos(0)
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
}

// isTitle reports whether a line above the header cannot be a key that has strayed there: it is
// empty, or has some words in one cell.
func isTitle(cells []string) bool {
	filled := slices.DeleteFunc(slices.Clone(cells), func(cell string) bool { return strings.Trim(cell, `" `) == "" })
	if len(filled) != 1 {
		return len(filled) == 0
	}
	_, isColumn := columnOf(filled[0])
	return !isColumn && strings.Contains(filled[0], " ") && !strings.ContainsAny(filled[0], "={")
}

func isFilled(cell string) bool { return cell != "" }

type header struct {
	names []string
	// places has the index of each known column, or -1.
	places [pathColumn + 1]int
}

func parseHeader(names []string) (*header, error) {
	h := &header{names: slices.Clone(names)}
	for d := range h.places {
		h.places[d] = -1
	}
	for i, name := range names {
		if d, known := columnOf(name); known && h.places[d] >= 0 {
			return nil, fmt.Errorf("the column %s is there twice; remove one", partition.Quote(name))
		} else if known {
			h.places[d] = i
		}
	}
	if slices.Max(h.places[:pathColumn]) >= 0 {
		h.places[pathColumn] = -1 // It only repeats the other columns.
	} else if h.places[pathColumn] < 0 {
		return nil, errors.New("no column is named source, customer_id, query_name, logical_date or path")
	}
	for _, name := range names {
		if err := refuseMisspelled("column", name, func(d partition.Dimension) bool { return h.places[d] >= 0 }); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// isFollowedBy reports whether a line is the header of a file that was joined to this one. Its columns may be in any order.
func (h *header) isFollowedBy(cells []string) bool {
	for d, place := range h.places {
		if place >= 0 && !slices.ContainsFunc(cells, func(cell string) bool { named, known := columnOf(cell); return known && int(named) == d }) {
			return false
		}
	}
	return true
}

func (h *header) partsOf(cells []string) (parts partition.Parts, err error) {
	if len(cells) <= slices.Max(h.places[:]) || slices.ContainsFunc(cells[min(len(cells), len(h.names)):], isFilled) {
		return parts, fmt.Errorf("it has %d cells, and the header %d; is it cut short, or does a value need quotes?", len(cells), len(h.names))
	}
	for d, place := range h.places {
		switch {
		case place < 0:
		case cells[place] == "":
			return parts, fmt.Errorf("its %s is empty", h.names[place])
		case partition.Dimension(d) == pathColumn:
			return partsOfText(cells[place])
		default:
			parts[d] = cells[place]
		}
	}
	return parts, nil
}

// nicknames match what people call each part.
var nicknames = [...]*regexp.Regexp{
	regexp.MustCompile(`^(so?u?rc|source)`), regexp.MustCompile(`^(cus|account|client)|^c?id$`), regexp.MustCompile(`^(que?r|report)`),
	regexp.MustCompile(`^(log|date|day$|dt$|ds$)|date$`), regexp.MustCompile(`^run`),
}

// refuseMisspelled refuses a name that seems meant for a part which the list lacks, since a flag
// would otherwise take its place. Other names are passed over.
func refuseMisspelled(kind, name string, has func(partition.Dimension) bool) error {
	for i, nickname := range nicknames {
		if d := partition.Dimension(i); !has(d) && !isPart(name) && nickname.MatchString(plain(name)) {
			return fmt.Errorf("the %s %s is unknown; name it %s if it is that, or else remove it", kind, partition.Quote(name), d)
		}
	}
	return nil
}

func isPart(name string) bool {
	return slices.Contains([]string{"source", "customer_id", "query_name", "logical_date", "run_id"}, name)
}
