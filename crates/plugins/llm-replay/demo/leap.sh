#!/bin/sh
# Prints whether a year is a leap year: yes or no.
year=$1
if [ $((year % 4)) = 0 ]; then
  echo yes
else
  echo no
fi
