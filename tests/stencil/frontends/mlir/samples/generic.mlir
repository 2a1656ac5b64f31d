// Generic syntax as xDSL printed it in 2023: numbered labels, attributes for properties, sized types.
"builtin.module"() ({
  "func.func"() ({
  ^0(%0 : !stencil.field<?x?xf64>, %1 : !stencil.field<?x?xf64>):
    %2 = "stencil.cast"(%0) {"lb" = #stencil.index<-1, -2>, "ub" = #stencil.index<6, 5>} : (!stencil.field<?x?xf64>) -> !stencil.field<7x7xf64>
    %3 = "stencil.cast"(%1) {"lb" = #stencil.index<-1, -2>, "ub" = #stencil.index<6, 5>} : (!stencil.field<?x?xf64>) -> !stencil.field<7x7xf64>
    %4 = "stencil.load"(%2) : (!stencil.field<7x7xf64>) -> !stencil.temp<?x?xf64>
    %5 = "stencil.apply"(%4) ({
    ^1(%6 : !stencil.temp<?x?xf64>):
      %7 = "stencil.access"(%6) {"offset" = #stencil.index<-1, 0>} : (!stencil.temp<?x?xf64>) -> f64
      %8 = "stencil.access"(%6) {"offset" = #stencil.index<1, -2>} : (!stencil.temp<?x?xf64>) -> f64
      %9 = "arith.maxf"(%7, %8) : (f64, f64) -> f64
      %10 = "stencil.index"() {"dim" = 1 : i64, "offset" = #stencil.index<0, 3>} : () -> index
      %11 = "arith.index_cast"(%10) : (index) -> i64
      %12 = "arith.sitofp"(%11) : (i64) -> f64
      %13 = "arith.addf"(%9, %12) : (f64, f64) -> f64
      "stencil.return"(%13) : (f64) -> ()
    }) : (!stencil.temp<?x?xf64>) -> !stencil.temp<5x4xf64>
    "stencil.store"(%5, %3) {"lb" = #stencil.index<0, 0>, "ub" = #stencil.index<5, 4>} : (!stencil.temp<5x4xf64>, !stencil.field<7x7xf64>) -> ()
    "func.return"() : () -> ()
  }) {"function_type" = (!stencil.field<?x?xf64>, !stencil.field<?x?xf64>) -> (), "sym_name" = "peak"} : () -> ()
}) : () -> ()
