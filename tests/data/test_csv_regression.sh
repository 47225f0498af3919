#!/usr/bin/env bash
# Runs the csv_regression example end to end.
# shellcheck source=tests/support/check.sh
source "$KILN_SOURCE_DIR/tests/support/check.sh"
example=$KILN_BUILD_DIR/examples/csv_regression
penguins=$KILN_SOURCE_DIR/examples/data/penguins/penguins.csv

exits 0 "$example" --epochs 8 --out clean
holds out "on 67 held-out rows"
awk '/the model/ { model = $NF } /the training mean/ { mean = $NF }
     END { exit !(model > 200 && model < 0.55 * mean && mean > 650 && mean < 950) }' out ||
    fail "the model does not halve the baseline's error: $(cat out)"

# The same table as a German spreadsheet saves it, with a column of names.
{
    printf '\xef\xbb\xbfPinguine\r\n\r\n'
    tr ',.' ';,' <"$penguins" | awk '{ print (NR == 1 ? "name" : "bird" NR) ";" $0 "\r" }'
} >german.csv
exits 0 "$example" --epochs 8 --data german.csv --ignore name --out german
cmp clean/model.safetensors german/model.safetensors || fail "the dialect changed the model"

refuses 1 'line 4, column "name"' "$example" --data german.csv
refuses 1 'no column is named "mass".*"body_mass_g"' "$example" --target mass
head -n 2 "$penguins" >one.csv
refuses 1 "too few rows" "$example" --data one.csv
[ ! -e runs ] || fail "a refused run left a folder"
