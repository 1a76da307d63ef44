SECTIONS {
  .text.usual : { *(.text.main) }
} INSERT BEFORE .text;
