package admin

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// column is a field of a row that can be sorted by and written to CSV. Columns
// come from JSON tags, so that the two formats cannot drift apart.
type column struct {
	name  string
	index []int
}

// listColumns flattens nested objects, as in "last_hour.requests", and omits pointers, maps and lists of objects.
func listColumns(t reflect.Type, prefix string, parentIndex []int) (columns []column) {
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		index := slices.Concat(parentIndex, field.Index)
		switch _, isScalar := formatScalar(reflect.New(field.Type).Elem()); {
		case field.Anonymous:
			columns = append(columns, listColumns(field.Type, prefix, index)...)
		case name == "" || name == "-":
		case isScalar:
			columns = append(columns, column{prefix + name, index})
		case field.Type.Kind() == reflect.Struct:
			columns = append(columns, listColumns(field.Type, prefix+name+".", index)...)
		}
	}
	return columns
}

func readNumber(v reflect.Value) (number float64, isNumber bool) {
	switch {
	case v.CanInt():
		return float64(v.Int()), true
	case v.CanUint():
		return float64(v.Uint()), true
	case v.CanFloat():
		return v.Float(), true
	}
	return 0, false
}

// formatScalar reports false if v is not of a type that fits in one cell. v must be addressable.
func formatScalar(v reflect.Value) (text string, isScalar bool) {
	if number, isNumber := readNumber(v); isNumber {
		return strconv.FormatFloat(number, 'f', -1, 64), true
	} else if v.Kind() == reflect.String {
		return v.String(), true
	} else if v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.String {
		return strings.TrimSuffix(strings.TrimPrefix(fmt.Sprint(v), "["), "]"), true
	}
	switch field := v.Addr().Interface().(type) {
	case *bool:
		return strconv.FormatBool(*field), true
	case *netip.Addr:
		return string(field.AppendTo(nil)), true
	case *time.Time:
		if !field.IsZero() {
			text = field.UTC().Format(time.RFC3339)
		}
		return text, true
	}
	return "", false
}

// getSortKey and formatCell take a pointer to a row.
func (c column) getSortKey(row any) sortKey {
	v := reflect.ValueOf(row).Elem().FieldByIndex(c.index)
	if number, isNumber := readNumber(v); isNumber {
		return sortKey{Number: number}
	} else if t, isTime := reflect.TypeAssert[time.Time](v); isTime {
		return sortKey{Number: float64(t.UnixMicro())}
	}
	text, _ := formatScalar(v)
	return sortKey{Text: text}
}

func (c column) formatCell(row any) string {
	v := reflect.ValueOf(row).Elem().FieldByIndex(c.index)
	text, _ := formatScalar(v)
	if v.Kind() == reflect.String || v.Kind() == reflect.Slice {
		return escapeFormula(text)
	}
	return text
}

// escapeFormula keeps a spreadsheet from running a client's text as a formula. Where
// the spreadsheet splits on semicolons or tabs, a cell may also begin after one.
func escapeFormula(text string) string {
	const formulaStarts = "=+-@＝＋－＠"
	if !strings.ContainsAny(text, formulaStarts) {
		return text
	}
	var safe strings.Builder
	atStart := true
	for _, r := range text {
		if atStart && strings.ContainsRune(formulaStarts, r) {
			safe.WriteByte('\'')
		}
		safe.WriteRune(r)
		atStart = r == ';' || unicode.IsControl(r) || atStart && (r == '"' || unicode.IsSpace(r))
	}
	return safe.String()
}
