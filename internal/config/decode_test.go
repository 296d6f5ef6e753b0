package config

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

func expectSameDecoding[T any](t *testing.T, short, full string) {
	t.Helper()
	var actual, expected T
	if err := json.Unmarshal([]byte(full), &expected); err != nil {
		t.Fatal(err)
	}
	if err := Decode([]byte(short), &actual); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("%s\ngot  %+v, %v\nwant %+v", short, actual, err, expected)
	}
}

func TestJSONAcceptsTheCaddyfilesNamesAndSingleValues(t *testing.T) {
	expectSameDecoding[Handler](t,
		`{"exits": "a.txt", "pool": "main", "policy": "cautious", "ports": 443, "acl": {"deny": "all"}, "trust": null,
			"origin": {"hosts": "a.test", "policy": {"rate":"5/s"}, "block_if": {"status": 418}}}`,
		`{"exits": [{"source": "a.txt"}], "pools": ["main"], "policy": "cautious", "ports": [443], "acl": [{"deny": ["all"]}],
			"origins": [{"hosts": ["a.test"], "policy": {"rate":"5/s"}, "block_if": [{"status": [418]}]}]}`)
	expectSameDecoding[App](t,
		`{"pool": {"pool": {"exits": {"source": "https://a.test/?a&b", "header": {"Key": "k"}}}}, "policy": {"policy": {"rotate_on":[403]}}}`,
		`{"pools": {"pool": {"exits": [{"source": "https://a.test/?a&b", "header": {"Key": ["k"]}}]}}, "policies": {"policy": {"rotate_on":[403]}}}`)
}

func TestJSONRejectsAFieldUnderBothItsNames(t *testing.T) {
	err := Decode([]byte(`{"pool": "a", "pools": ["b"]}`), new(Handler))
	if err == nil || !strings.Contains(err.Error(), "one field") {
		t.Errorf("actual %v", err)
	}
}
